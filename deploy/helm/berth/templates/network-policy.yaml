{{- /* Takes (list $ components). */ -}}
{{- define "berth.pods" -}}
matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}}
matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: {{ toJson (last .) }}}]
{{- end -}}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $services := include "berth.services" . | fromJsonArray }}
{{- $gates := list
  (dict "name" "api" "pods" (list "api") "port" 8420 "others" $policy.apiFrom)
  (dict "name" "metrics" "pods" (append (without $services "api") "topology-scanner") "port" 8420 "others" $policy.metricsFrom)
  (dict "name" "nats" "pods" (list "nats") "port" 4222 "own" $services "others" $policy.subscribersFrom)
  (dict "name" "nats-cluster" "pods" (list "nats") "port" 6222 "own" (list "nats"))
  (dict "name" "postgres" "pods" (list "postgres") "port" 5432 "own" (list "recorder" "api") "others" $policy.databaseFrom)
}}
{{- range $gates }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.namespaced" (list $ .name) | nindent 2 }}
spec:
  podSelector: {{- include "berth.pods" (list $ .pods) | nindent 4 }}
  policyTypes: [Ingress]
  {{- /* An empty `from` would let everyone in. */}}
  {{- if or .own .others }}
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        {{- with .own }}
        - podSelector: {{- include "berth.pods" (list $ .) | nindent 12 }}
        {{- end }}
        {{- range .others | default list }}
        - {{ toJson . }}
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}

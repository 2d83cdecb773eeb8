{{- define "berth.name" -}}
{{- $name := .Release.Name -}}
{{- ternary $name (printf "%s-berth" $name) (contains "berth" $name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{- define "berth.secret" -}}
{{- .Values.existingSecret | default (include "berth.name" .) -}}
{{- end -}}

{{/* The cluster-wide services that run, as JSON. */}}
{{- define "berth.services" -}}
{{- $all := keys .Values.services | sortAlpha -}}
{{- ternary $all (without $all "binder") .Values.bind | toJson -}}
{{- end -}}

{{- define "berth.natsUsers" -}}
{{- concat (list "berth" "subscriber") (keys .Values.services | sortAlpha) | toJson -}}
{{- end -}}

{{/* The rest take (list $ component). */}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" (first .) }}-{{ last . }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "berth.namespaced" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "berth.metadata" . }}
{{- end -}}

{{/* What every pod of the chart has. */}}
{{- define "berth.pod" -}}
{{- $values := (first .).Values -}}
{{- range $values.config.profiles | default (list dict) }}
{{- if and $values.bind (eq (.schedulerName | default "berth") $values.schedulerName) }}
{{- fail (printf "schedulerName: %s is a profile of Berth, which cannot place its own pods" $values.schedulerName) }}
{{- end }}
{{- end -}}
schedulerName: {{ $values.schedulerName | quote }}
{{- /* Or a Service named berth would set BERTH_PORT. */}}
enableServiceLinks: false
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "berth.placement" -}}
nodeSelector: {{ toJson (first .).Values.nodeSelector }}
tolerations: {{ toJson (first .).Values.tolerations }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "berth.selector" . | nindent 14 }}
{{- end -}}

{{- define "berth.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.namespaced" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- end -}}

{{/* Takes a user id. */}}
{{- define "berth.runAs" -}}
{runAsNonRoot: true, runAsUser: {{ . }}, runAsGroup: {{ . }}, fsGroup: {{ . }}, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
{{- end -}}

{{- define "berth.confined" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end -}}

{{- define "berth.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* Takes a map. */}}
{{- define "berth.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ kindIs "float64" $value | ternary (toJson $value) (toString $value) | quote }}}
{{- end }}
{{- end -}}

{{/* Takes (list $ variable key). */}}
{{- define "berth.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom: {secretKeyRef: {name: {{ include "berth.secret" (first .) }}, key: {{ last . }}}}
{{- end -}}

{{/* Takes the fields of an httpGet. */}}
{{- define "berth.probes" -}}
startupProbe:
  httpGet: { {{- . }}, path: /healthz}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: { {{- . }}, path: /healthz}
  {{- /* Loading a large checkpoint keeps a service busy for seconds. */}}
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}

{{/* Takes a part of the values. */}}
{{- define "berth.claim" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ quote .storage.size }}}}
      {{- with .storage.className }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end -}}

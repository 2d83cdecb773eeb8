{{- $name := include "berth.name" . }}
{{- $values := .Values }}
{{- $natsTls := or $values.nats.tlsSecret (hasPrefix "tls://" $values.nats.url) }}
{{- $natsHost := regexReplaceAll "^[a-z]+://" $values.nats.url "" | default (printf "%s-nats.%s.svc:4222" $name .Release.Namespace) }}
{{- range $service := include "berth.services" . | fromJsonArray }}
{{- $own := get $values.services $service }}
{{- $me := list $ $service }}
{{- $replicas := $own.replicas | default $values.replicas | int }}
{{- $stores := has $service (list "recorder" "api") }}
{{- $configured := has $service (list "scheduling-core" "binder") }}
{{- $https := and (eq $service "api") $values.api.tlsSecret }}
{{- $env := dict "BERTH_OBSERVE" (not $values.bind) "BERTH_NATS_REPLICAS" $values.nats.replicas }}
{{- $secrets := dict }}
{{- with $values.nats.tlsSecret }}{{ $_ := set $secrets "nats" . }}{{ end }}
{{- if $configured }}
{{- $_ := set $env "BERTH_CONFIG" "/etc/berth/config/scheduler.yaml" }}
{{- end }}
{{- if $stores }}
{{- $_ := set $env "BERTH_DATABASE_URL" ($values.postgres.url | default (printf "postgresql://berth@%s-postgres.%s.svc:5432/berth" $name $.Release.Namespace)) }}
{{- with $values.postgres.tlsSecret }}
{{- $_ := set $secrets "postgres" . }}
{{- $_ := merge $env (dict "PGSSLMODE" "verify-full" "PGSSLROOTCERT" "/etc/berth/postgres/ca.crt") }}
{{- end }}
{{- end }}
{{- if eq $service "scheduling-core" }}
{{- $_ := set $env "BERTH_WAIT_FOR" "topology-updater,metrics-collector" }}
{{- $_ := set $env "BERTH_KUBERNETES_VERSION" ($values.kubernetesVersion | default $.Capabilities.KubeVersion.Version) }}
{{- else if eq $service "topology-updater" }}
{{- $_ := set $env "BERTH_TSC_LABELS" $values.tscLabels }}
{{- else if eq $service "metrics-collector" }}
{{- $_ := merge $env (dict "BERTH_USAGE_SOURCE" $values.usage.source "BERTH_PROMETHEUS_URL" $values.usage.prometheusUrl) }}
{{- if eq $values.usage.source "prometheus" }}
{{- $_ := required "usage.prometheusUrl: the source prometheus needs it" $values.usage.prometheusUrl }}
{{- else if eq $values.usage.source "kubelet" }}
{{- $account := "/var/run/secrets/kubernetes.io/serviceaccount" }}
{{- $_ := merge $env (dict "BERTH_KUBELET_URL" "https://{ip}:10250" "BERTH_KUBELET_TOKEN_FILE" (print $account "/token") "BERTH_KUBELET_CA_FILE" (print $account "/ca.crt")) }}
{{- end }}
{{- else if and (eq $service "binder") $values.volcanoStatus }}
{{- $_ := set $env "BERTH_VOLCANO_STATUS" "true" }}
{{- else if eq $service "recorder" }}
{{- $_ := set $env "BERTH_RETENTION" $values.retention }}
{{- else if eq $service "api" }}
{{- $short := printf "%s-api" $name }}
{{- $long := printf "%s.%s" $short $.Release.Namespace }}
{{- $hosts := concat (list $short $long (printf "%s.svc" $long) (printf "%s.svc.cluster.local" $long)) $values.api.allowedHosts }}
{{- if ($values.ingress).enabled }}
{{- range $values.ingress.hosts }}{{ $hosts = append $hosts .host }}{{ end }}
{{- end }}
{{- $_ := set $env "BERTH_ALLOWED_HOSTS" (join "," $hosts) }}
{{- $_ := set $env "BERTH_TOKEN_REVIEW" (eq $values.api.auth "tokenReview") }}
{{- $_ := set $env "BERTH_ALLOW_ANONYMOUS" (eq $values.api.auth "anonymous") }}
{{- if $https }}
{{- $_ := merge $env (dict "BERTH_TLS_CERT_FILE" "/etc/berth/tls/tls.crt" "BERTH_TLS_KEY_FILE" "/etc/berth/tls/tls.key") }}
{{- end }}
{{- end }}
{{- $probe := printf "port: http, scheme: %s" (empty $https | ternary "HTTP" "HTTPS") }}
{{- $scraped := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8420" "prometheus.io/scheme" (empty $https | ternary "http" "https") }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.namespaced" $me | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "berth.selector" $me | nindent 6 }}
  template:
    metadata:
      {{- include "berth.podMetadata" (append $me $scraped) | nindent 6 }}
    spec:
      {{- include "berth.pod" $me | nindent 6 }}
      {{- include "berth.placement" $me | nindent 6 }}
      serviceAccountName: {{ $name }}-{{ $service }}
      securityContext: {{ include "berth.podSecurity" (append $me 10001) }}
      containers:
        - name: {{ $service }}
          {{- include "berth.image" $ | nindent 10 }}
          args: [run, {{ $service }}]
          env:
            {{- include "berth.fromSecret" (list $ "NATS_PASSWORD" (printf "nats-%s" $service)) | nindent 12 }}
            - name: BERTH_NATS_URL
              value: {{ empty $natsTls | ternary "nats" "tls" }}://{{ $service }}:$(NATS_PASSWORD)@{{ $natsHost }}{{ if $values.nats.tlsSecret }}?ca=/etc/berth/nats/ca.crt{{ end }}
            {{- if $stores }}
            {{- include "berth.fromSecret" (list $ "PGPASSWORD" "postgres") | nindent 12 }}
            {{- end }}
            {{- if and (eq $service "api") (eq $values.api.auth "token") }}
            {{- include "berth.fromSecret" (list $ "BERTH_AUTH_TOKEN" "api-token") | nindent 12 }}
            {{- end }}
            {{- include "berth.env" (mergeOverwrite $env $values.env $own.env) | trim | nindent 12 }}
            {{- include "berth.extra" (append $me "extraEnv") | nindent 12 }}
          {{- with include "berth.extra" (append $me "envFrom") }}
          envFrom: {{- nindent 12 . }}
          {{- end }}
          ports: [{name: http, containerPort: 8420}]
          {{- include "berth.probes" $probe | nindent 10 }}
          readinessProbe:
            {{- /* The api's /readyz speaks for all of Berth, and the history is wanted most when that is down. */}}
            httpGet: { {{- $probe }}, path: {{ eq $service "api" | ternary "/healthz" "/readyz" }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext: {{ include "berth.containerSecurity" $me }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $configured }}
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            {{- end }}
            {{- range $volume, $_ := $secrets }}
            - {name: {{ $volume }}, mountPath: /etc/berth/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- if $https }}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- end }}
            {{- include "berth.extra" (append $me "extraVolumeMounts") | nindent 12 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $configured }}
        - {name: config, configMap: {name: {{ $name }}-config}}
        {{- end }}
        {{- range $volume, $secret := $secrets }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
        {{- if $https }}
        - {name: tls, secret: {secretName: {{ quote $values.api.tlsSecret }}}}
        {{- end }}
        {{- include "berth.extra" (append $me "extraVolumes") | nindent 8 }}
{{- if gt $replicas 1 }}
---
{{ include "berth.budget" $me }}
{{- end }}
{{- end }}
{{- $service := .Values.service | default dict }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.namespaced" (list . "api" $service) | nindent 2 }}
spec:
  {{- range $field, $value := omit $service "labels" "annotations" }}
  {{- with $value }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include "berth.selector" (list . "api") | nindent 4 }}
  ports: [{name: http, port: 8420, targetPort: http}]

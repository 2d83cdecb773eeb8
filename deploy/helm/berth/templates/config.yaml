apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.namespaced" (list . "config") | nindent 2 }}
data:
  scheduler.yaml: |
    {{- $head := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
    {{- merge $head .Values.config | toYaml | nindent 4 }}

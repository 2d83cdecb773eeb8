{{- if .Values.flowSchema.enabled }}
# Without it, Bindings queue behind every other service account's requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "berth.metadata" (list . "scheduling") | nindent 2 }}
spec:
  matchingPrecedence: 800
  priorityLevelConfiguration: {name: {{ quote .Values.flowSchema.priorityLevel }}}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range list "node-watcher" "topology-updater" "scheduling-core" "binder" }}
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "berth.name" $ }}-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
        {{- end }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}

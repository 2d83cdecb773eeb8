{{- if (.Values.optIn | default dict).enabled }}
{{- if not .Values.bind }}
{{- fail "optIn.enabled: it needs bind=true, or the pods of a labelled namespace would wait for ever" }}
{{- end }}
{{- $version := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- /* A lookup finds nothing when the chart is only rendered. */}}
{{- if and (not $version) (lookup "v1" "Namespace" "" "kube-system") }}
{{- fail "optIn.enabled: this cluster does not serve MutatingAdmissionPolicy; docs/install.md says how to turn it on" }}
{{- end }}
{{- $apiVersion := printf "admissionregistration.k8s.io/%s" ($version | default "v1beta1") }}
{{- $profiles := list }}
{{- range .Values.config.profiles | default (list dict) }}
{{- $profiles = append $profiles (.schedulerName | default "berth") }}
{{- end }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata: {{- include "berth.metadata" (list . "opt-in") | nindent 2 }}
spec:
  # If it fails, the pod goes to the default scheduler.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: berth.dev/scheduler, operator: In, values: {{ toJson $profiles }}}
        # Berth cannot start without its own pods, nor without the cluster's DNS and network.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list .Release.Namespace "kube-system" | uniq | toJson }}}
  matchConditions:
    - name: no-other-scheduler
      expression: object.spec.schedulerName == 'default-scheduler'
    - name: no-node
      expression: "!has(object.spec.nodeName)"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/schedulerName',
          value: namespaceObject.metadata.labels['berth.dev/scheduler']}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "berth.metadata" (list . "opt-in") | nindent 2 }}
spec:
  policyName: {{ include "berth.name" . }}-opt-in
{{- end }}

{{- $account := dict "kind" "ServiceAccount" "name" "nodeward-controller" "namespace" .Release.Namespace }}
{{- $rbac := .Values.rbac }}
{{- $files := dict "rbac" true "rbac-enroll" true "rbac-provider" $rbac.provider "rbac-sunk" (or $rbac.sunk $rbac.sunkScaling) "rbac-test-jobs" $rbac.testJobs }}
{{- range $file, $wanted := $files }}
  {{- range printf "rbac/%s.yaml" $file | $.Files.Get | splitList "\n---\n" }}
    {{- $object := fromYaml . }}
    {{- if and $wanted (or $rbac.sunkScaling (ne $object.metadata.name "nodeward-sunk-scaling")) }}
      {{- if $object.subjects }}{{ $_ := set $object "subjects" (list $account) }}{{ end }}
{{ toYaml $object }}
---
    {{- end }}
  {{- end }}
{{- end }}
# To publish the CA's certificate to the agents.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeward-ca, namespace: {{ quote .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodeward-ca], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeward-ca, namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeward-ca}
subjects: [{{ toJson $account }}]

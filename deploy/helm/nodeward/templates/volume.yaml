{{- define "nodeward.volume" }}
metadata:
  annotations: {helm.sh/resource-policy: keep}
spec:
  resources: {requests: {storage: {{ quote .Values.volume.size }}}}
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end -}}
{{ include "nodeward.patched" (list . "volume.yaml" (include "nodeward.volume" . | fromYaml)) }}

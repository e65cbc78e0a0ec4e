{{- define "nodeward.service" }}
metadata:
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if not .Values.broker.url }}
  ports: [{name: mqtts, port: 8883, targetPort: mqtts}]
  {{- end }}
{{- end -}}
{{ include "nodeward.patched" (list . "service.yaml" (include "nodeward.service" . | fromYaml)) }}

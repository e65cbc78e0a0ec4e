{{- define "nodeward.controller.config" }}
listen: 0.0.0.0:8470
database: {{ .Values.database.url | default "sqlite:////var/lib/nodeward/state.db" | quote }}
tls:
  cert_file: /var/lib/nodeward/pki/controller/api.crt
  key_file: /var/lib/nodeward/pki/controller/api.key
broker:
  url: {{ .Values.broker.url | default "mqtts://127.0.0.1:8883" | quote }}
  ca_file: /var/lib/nodeward/pki/ca.crt
  cert_file: /var/lib/nodeward/pki/controller/controller.crt
  key_file: /var/lib/nodeward/pki/controller/controller.key
enroll:
  pki_dir: /var/lib/nodeward/pki
  service_account: {{ .Release.Namespace }}/nodeward-agent
clusters:
  {{ quote .Values.cluster }}:
    kubernetes: {}  # through the pod's service account
    automation: {mode: {{ .Values.mode }}}
{{- end }}

{{- define "nodeward.controller.pod" }}
{{- $hosts := concat (list (include "nodeward.host" .) "localhost" "127.0.0.1") .Values.controller.hosts }}
{{- $brokerHosts := ternary (list (urlParse .Values.broker.url).hostname) $hosts (ne .Values.broker.url "") }}
{{- $confined := (first (.Files.Get "base/controller.yaml" | fromYaml).spec.template.spec.containers).securityContext }}
{{ include "nodeward.pullSecrets" . }}
initContainers:
  - name: ca
    {{- include "nodeward.imageKeys" . | nindent 4 }}
    command: [python3, /etc/nodeward/config/prepare_ca.py]
    args: [{{ printf "--api=%s" (join "," $hosts) | quote }}, {{ printf "--broker=%s" (join "," $brokerHosts) | quote }}]
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 512Mi}
    securityContext: {{ toJson $confined }}
    volumeMounts:
      - {name: config, mountPath: /etc/nodeward/config, readOnly: true}
      - {name: state, mountPath: /var/lib/nodeward}
      {{- if .Values.ca.secret }}
      - {name: given-ca, mountPath: /etc/nodeward/given-ca, readOnly: true}
      {{- end }}
containers:
  - name: controller
    {{- include "nodeward.imageKeys" . | nindent 4 }}
    env:
      # For `kubectl exec ... -- nodeward`, which finds the admin token by itself.
      - {name: NODEWARD_URL, value: "https://127.0.0.1:8470"}
      - {name: NODEWARD_CA_FILE, value: /var/lib/nodeward/pki/ca.crt}
      {{- with .Values.database.passwordSecret }}
      - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}}
      {{- end }}
    {{- with .Values.controller.secrets }}
    volumeMounts:
      {{- range $number, $name := . }}
      - {name: secret-{{ $number }}, mountPath: /etc/nodeward/secrets/{{ $name }}, readOnly: true}
      {{- end }}
    {{- end }}
  {{- if not .Values.broker.url }}
  # In this pod, so that it shares the CA's revocation list. It is given no other key, and no service-account token.
  - name: broker
    {{- include "nodeward.imageKeys" . | nindent 4 }}
    command: [sh, /etc/nodeward/config/broker.sh]
    ports: [{name: mqtts, containerPort: 8883}]
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 2Gi}
    securityContext: {{ toJson $confined }}
    volumeMounts:
      - {name: config, mountPath: /etc/nodeward/config, readOnly: true}
      - {name: state, subPath: pki/broker, mountPath: /etc/mosquitto/nodeward, readOnly: true}
      - {name: nothing, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
volumes:
  - {name: nothing, projected: {sources: []}}  # an emptyDir would block the drain of its own node
  {{- with .Values.ca.secret }}
  - {name: given-ca, secret: {secretName: {{ quote . }}, defaultMode: 288}}
  {{- end }}
  {{- range $number, $name := .Values.controller.secrets }}
  - {name: secret-{{ $number }}, secret: {secretName: {{ quote $name }}, defaultMode: 288}}
  {{- end }}
{{- end }}

{{- if regexMatch "^[^/]*//[^/@]*:[^/]*@|[?&]password=" .Values.database.url }}
{{- fail "database.url has a password, which would be stored in a ConfigMap; put it in a Secret, and name that in database.passwordSecret" }}
{{- end }}
{{- $config := include "nodeward.config" (list (include "nodeward.controller.config" .) .Values.controller.config) }}
{{- $scripts := (.Files.Glob "scripts/*.{py,sh}").AsConfig }}
{{- $annotations := dict "checksum/config" (print $config $scripts | sha256sum) "kubectl.kubernetes.io/default-container" "controller" }}
{{- $ours := dict "metadata" (dict "annotations" $annotations) "spec" (include "nodeward.controller.pod" . | fromYaml) }}
{{- $theirs := dict "spec" .Values.controller.pod -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: nodeward-controller, namespace: {{ quote .Release.Namespace }}}
data:
  controller.toml: |
    {{- trim $config | nindent 4 }}
  {{- $scripts | nindent 2 }}
---
{{ include "nodeward.patched" (list . "account.yaml") }}
---
{{ include "nodeward.patched" (list . "controller.yaml" (dict "spec" (dict "template" $ours)) (dict "spec" (dict "template" $theirs))) }}

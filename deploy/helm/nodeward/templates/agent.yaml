{{- define "nodeward.agent.config" }}
cluster: {{ quote .Values.cluster }}
broker:
  url: {{ .Values.broker.url | default (printf "mqtts://%s:8883" (include "nodeward.host" .)) | quote }}
enroll:
  url: https://{{ include "nodeward.host" . }}:8470
  ca_file: /etc/nodeward/ca/ca.crt
  token_file: /etc/nodeward/token/token
checks:
  kubelet: {}
  runtime: {}
  # A container sees neither the host's mounts and units, nor its Slurm.
  host: {enabled: false}
  slurmd: {enabled: false}
{{- end }}

{{- define "nodeward.agent.pod" }}
serviceAccountName: nodeward-agent
dnsPolicy: ClusterFirstWithHostNet
{{ include "nodeward.pullSecrets" . }}
containers:
  - name: agent
    {{- include "nodeward.imageKeys" . | nindent 4 }}
    volumeMounts:
      - {name: ca, mountPath: /etc/nodeward/ca, readOnly: true}
      - {name: token, mountPath: /etc/nodeward/token, readOnly: true}
volumes:
  # The controller's pod publishes it, so a first agent waits for that.
  - {name: ca, configMap: {name: nodeward-ca}}
  # With this audience it opens nothing in Kubernetes. It tells the controller which node the pod is on.
  - name: token
    projected: {sources: [{serviceAccountToken: {path: token, audience: nodeward, expirationSeconds: 3600}}]}
{{- end }}

{{- $config := include "nodeward.config" (list (include "nodeward.agent.config" .) .Values.agent.config) }}
{{- $ours := dict "metadata" (dict "annotations" (dict "checksum/config" (sha256sum $config))) "spec" (include "nodeward.agent.pod" . | fromYaml) }}
{{- $theirs := dict "spec" .Values.agent.pod -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeward-agent, namespace: {{ quote .Release.Namespace }}}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nodeward-agent, namespace: {{ quote .Release.Namespace }}}
data:
  agent.toml: |
    {{- trim $config | nindent 4 }}
---
{{ include "nodeward.patched" (list . "agent.yaml" (dict "spec" (dict "template" $ours)) (dict "spec" (dict "template" $theirs))) }}

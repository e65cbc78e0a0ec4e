# Patches that mount the certificates which `nodeward pki` made.
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeward-controller, namespace: nodeward}
spec:
  template:
    spec:
      containers:
        - name: controller
          volumeMounts: [{name: credentials, mountPath: /etc/nodeward/controller, readOnly: true}]
      volumes: [{name: credentials, secret: {secretName: nodeward-controller, defaultMode: 0440}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeward-agent, namespace: nodeward}
spec:
  template:
    spec:
      dnsPolicy: Default  # so that reporting does not rest on the cluster's DNS
      containers:
        - name: agent
          volumeMounts: [{name: credentials, mountPath: /etc/nodeward/node, readOnly: true}]
      volumes: [{name: credentials, hostPath: {path: /etc/nodeward/node, type: Directory}}]

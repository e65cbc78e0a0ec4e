# Each node keeps its own key in /etc/nodeward/node. One Secret for all would let any node speak for every other.
apiVersion: v1
kind: ConfigMap
metadata: {name: nodeward-agent, namespace: nodeward}
data:
  agent.toml: |
    cluster = "prod"

    [broker]
    url = "mqtts://broker.example.com:8883"
    ca_file = "/etc/nodeward/node/ca.crt"
    cert_file = "/etc/nodeward/node/node.crt"
    key_file = "/etc/nodeward/node/node.key"

    [checks.kubelet]

    [checks.runtime]
    socket = "/run/containerd/containerd.sock"

    # A container sees neither the host's mounts and units, nor its Slurm.
    [checks.host]
    enabled = false

    [checks.slurmd]
    enabled = false
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeward-agent, namespace: nodeward}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeward-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 2%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeward-agent}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]  # a tainted node is one to hear from
      nodeSelector: {kubernetes.io/os: linux}
      # runtimeClassName: nvidia  # where NVIDIA's runtime, which lends the container NVML, is not the default
      hostNetwork: true  # the kubelet's /healthz is on the host's loopback
      hostPID: true  # to see a daemon end, and which disks only pods mount
      dnsPolicy: Default  # so that reporting does not rest on the cluster's DNS
      terminationGracePeriodSeconds: 10
      containers:
        - name: agent
          image: nodeward
          # Kubernetes's name for a node need not be its host name.
          command:
            - sh
            - -ec
            - |
              echo "node = '$NODE_NAME'" | cat - /etc/nodeward/config/agent.toml >/tmp/agent.toml
              exec nodeward-agent run --config /tmp/agent.toml
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            privileged: true  # nothing less opens /dev/kmsg and every GPU
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/nodeward/config, readOnly: true}
            - {name: credentials, mountPath: /etc/nodeward/node, readOnly: true}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: runtime, mountPath: /run/containerd, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
            - {name: state, mountPath: /var/lib/nodeward-agent}
            - {name: state-fallback, mountPath: /run/nodeward-agent}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: nodeward-agent}}
        - {name: credentials, hostPath: {path: /etc/nodeward/node, type: Directory}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: File}}
        # The folder, because a restarted runtime makes a new socket.
        - {name: runtime, hostPath: {path: /run/containerd, type: Directory}}
        # The kubelet notes here which pod has which GPU.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/nodeward-agent, type: DirectoryOrCreate}}
        # The state goes here while the disk is full.
        - {name: state-fallback, hostPath: {path: /run/nodeward-agent, type: DirectoryOrCreate}}
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 16Mi}}

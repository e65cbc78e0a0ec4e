apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeward-agent}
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
      hostNetwork: true  # the kubelet's /healthz is on the host's loopback
      hostPID: true  # to see a daemon end, which disks only pods mount, and the GPU Operator's driver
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
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: containerd, mountPath: /run/containerd, readOnly: true}
            - {name: crio, mountPath: /run/crio, readOnly: true}
            - {name: k3s, mountPath: /run/k3s/containerd, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
            - {name: state, mountPath: /var/lib/nodeward-agent}
            - {name: state-fallback, mountPath: /run/nodeward-agent}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: nodeward-agent}}
        - {name: machine-id, hostPath: {path: /etc/machine-id, type: File}}
        # One of these has the runtime's socket. They are folders, because a restarted runtime makes a new one.
        - {name: containerd, hostPath: {path: /run/containerd, type: DirectoryOrCreate}}
        - {name: crio, hostPath: {path: /run/crio, type: DirectoryOrCreate}}
        - {name: k3s, hostPath: {path: /run/k3s/containerd, type: DirectoryOrCreate}}
        # The kubelet notes here which pod has which GPU.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/nodeward-agent, type: DirectoryOrCreate}}
        # The state goes here while the disk is full.
        - {name: state-fallback, hostPath: {path: /run/nodeward-agent, type: DirectoryOrCreate}}
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 16Mi}}

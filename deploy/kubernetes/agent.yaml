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

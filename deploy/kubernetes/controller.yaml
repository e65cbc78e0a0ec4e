# Needs the Secret `nodeward-controller`, which docs/helm.md makes.
apiVersion: v1
kind: ConfigMap
metadata: {name: nodeward-controller, namespace: nodeward}
data:
  controller.toml: |
    listen = "0.0.0.0:8470"
    database = "sqlite:////var/lib/nodeward/state.db"

    [tls]
    cert_file = "/etc/nodeward/controller/api.crt"
    key_file = "/etc/nodeward/controller/api.key"

    [broker]
    url = "mqtts://broker.example.com:8883"
    ca_file = "/etc/nodeward/controller/ca.crt"
    cert_file = "/etc/nodeward/controller/controller.crt"
    key_file = "/etc/nodeward/controller/controller.key"

    [[tokens]]
    name = "admin"
    role = "admin"
    token_file = "/etc/nodeward/controller/admin.token"

    [clusters.prod.kubernetes]  # through the pod's service account

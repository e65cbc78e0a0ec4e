# Needs the Secret `nodeward-controller`, which docs/install.md makes.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeward-controller, namespace: nodeward}
---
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
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nodeward-controller, namespace: nodeward}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: nodeward, namespace: nodeward}
spec:
  selector: {app.kubernetes.io/name: nodeward-controller}
  ports: [{name: https, port: 8470, targetPort: https}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeward-controller, namespace: nodeward}
spec:
  replicas: 1
  strategy: {type: Recreate}  # SQLite takes one controller at a time
  selector:
    matchLabels: {app.kubernetes.io/name: nodeward-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeward-controller}
    spec:
      serviceAccountName: nodeward-controller
      priorityClassName: system-cluster-critical
      affinity:
        nodeAffinity:  # away from the nodes that it drains
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: nvidia.com/gpu.present, operator: DoesNotExist}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: nodeward
          command: [nodeward-controller, run, --config, /etc/nodeward/config/controller.toml]
          env: [{name: TMPDIR, value: /var/lib/nodeward}]  # an emptyDir would block the drain of its own node
          ports: [{name: https, containerPort: 8470}]
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          # No readiness probe: when something is wrong is when people need the dashboard.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nodeward/config, readOnly: true}
            - {name: credentials, mountPath: /etc/nodeward/controller, readOnly: true}
            - {name: state, mountPath: /var/lib/nodeward}
      volumes:
        - {name: config, configMap: {name: nodeward-controller}}
        - {name: credentials, secret: {secretName: nodeward-controller, defaultMode: 0440}}
        - {name: state, persistentVolumeClaim: {claimName: nodeward-controller}}

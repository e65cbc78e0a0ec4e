apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeward-controller}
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
        fsGroupChangePolicy: OnRootMismatch  # or each start would open the keys to the group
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
            - {name: state, mountPath: /var/lib/nodeward}
      volumes:
        - {name: config, configMap: {name: nodeward-controller}}
        - {name: state, persistentVolumeClaim: {claimName: nodeward-controller}}

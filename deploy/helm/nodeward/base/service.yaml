apiVersion: v1
kind: Service
metadata: {name: nodeward}
spec:
  selector: {app.kubernetes.io/name: nodeward-controller}
  ports: [{name: https, port: 8470, targetPort: https}]

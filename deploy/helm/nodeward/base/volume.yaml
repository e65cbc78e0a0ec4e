apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nodeward-controller}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}

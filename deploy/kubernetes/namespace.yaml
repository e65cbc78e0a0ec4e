apiVersion: v1
kind: Namespace
metadata:
  name: nodeward
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the agent; the controller meets `restricted`

# For agents that enrol with their pod's service-account token. docs/enrollment.md says how.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-enroll
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward-enroll
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-enroll}
subjects:
  - {kind: User, name: nodeward}

# The least that the controller needs. docs/kubernetes.md says what each right is for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # Only to tell a pod's owner of a fault. Everything else works without it.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward}
subjects:
  - {kind: User, name: nodeward}
---
# Events about nodes live in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeward
  namespace: default
rules:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeward
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeward}
subjects:
  - {kind: User, name: nodeward}

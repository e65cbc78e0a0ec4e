# What the controller needs on a SUNK cluster, on top of rbac.yaml. docs/sunk.md says what each right is for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-sunk
rules:
  - {apiGroups: [sunk.coreweave.com], resources: [sunkclusters], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward-sunk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-sunk}
subjects:
  - {kind: User, name: nodeward}
---
# Only for allow_scaling = true. Otherwise leave out the rest of this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-sunk-scaling
rules:
  - {apiGroups: [sunk.coreweave.com], resources: [sunkclusters], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward-sunk-scaling
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-sunk-scaling}
subjects:
  - {kind: User, name: nodeward}

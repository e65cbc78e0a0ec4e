# Apply beside rbac.yaml in a cluster whose machines a provider makes: a destroyed machine's Node is deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-provider
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeward-provider
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-provider}
subjects:
  - {kind: User, name: nodeward}

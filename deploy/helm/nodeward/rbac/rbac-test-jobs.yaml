# Only for `nodeward test run --job` in Kubernetes: see docs/tests.md. Whoever may create a privileged pod is root on its node.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeward-tests
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeward
  namespace: nodeward-tests
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeward
  namespace: nodeward-tests
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeward}
subjects:
  - {kind: User, name: nodeward}
  - {kind: ServiceAccount, name: nodeward-controller, namespace: nodeward}

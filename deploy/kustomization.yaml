# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/namespace.yaml
  - rbac.yaml
  - kubernetes/controller.yaml
  - kubernetes/agent.yaml
images:
  - {name: nodeward, newName: registry.example.com/nodeward, newTag: latest}
patches:
  - target: {kind: ClusterRoleBinding|RoleBinding}
    patch: |
      - op: replace
        path: /subjects
        value: [{kind: ServiceAccount, name: nodeward-controller, namespace: nodeward}]

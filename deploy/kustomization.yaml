# kubectl apply -k deploy: the chart's workloads, for a site that has its own broker and issues its own certificates.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/namespace.yaml
  - rbac.yaml
  - helm/nodeward/base
  - kubernetes/controller.yaml
  - kubernetes/agent.yaml
images:
  - {name: nodeward, newName: registry.example.com/nodeward, newTag: latest}
patches:
  - path: kubernetes/credentials.yaml
  - target: {kind: ClusterRoleBinding|RoleBinding}
    patch: |
      - op: replace
        path: /subjects
        value: [{kind: ServiceAccount, name: nodeward-controller, namespace: nodeward}]

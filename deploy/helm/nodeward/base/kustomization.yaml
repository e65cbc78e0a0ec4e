# What the chart and `kubectl apply -k deploy` have in common. Each patches these, and adds its own configs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodeward
resources: [account.yaml, volume.yaml, service.yaml, controller.yaml, agent.yaml]

# GKE admits pods of these priorities only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata: {name: nodeward, namespace: {{ quote .Release.Namespace }}}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

# Prometheus alert rules. docs/monitoring.md says how to load and test them.
groups:
  - name: nodeward-sight # whether Nodeward can see the fleet
    rules:
      - alert: NodewardDown
        expr: up{job="nodeward"} == 0 or absent(up{job="nodeward"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The controller cannot be scraped. Run: systemctl status nodeward-controller"
          runbook: docs/runbook.md#nodewarddown
      - alert: NodewardSourceDown
        expr: nodeward_source_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }}: no answer from {{ $labels.source }}. Run: nodeward doctor --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardsourcedown
      - alert: NodewardIngestBehind
        expr: nodeward_ingest_lag_seconds > 4 unless on (instance) nodeward_source_up{source="broker"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Reports reach the controller {{ $value }}s late. Look at its CPU and the broker's."
          runbook: docs/runbook.md#nodewardingestbehind
      - alert: NodewardMessagesDropped
        expr: rate(nodeward_messages_dropped_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages are dropped as {{ $labels.reason }}. The controller's log names their topics."
          runbook: docs/runbook.md#nodewardmessagesdropped
      - alert: NodewardAgentsSilent
        expr: nodeward_agents{state="silent"} / ignoring (state) sum without (state) (nodeward_agents) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value | humanizePercentage }} of agents are silent. Run: nodeward problems --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardagentssilent
      - alert: NodewardWebhookFailing
        expr: nodeward_webhook_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} fails. Run: nodeward doctor"
          runbook: docs/runbook.md#nodewardwebhookfailing
      - alert: NodewardCertificateExpiring
        expr: nodeward_certificates_expiring > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A certificate of the controller, the broker or their CA is about to expire. Run: nodeward doctor"
          runbook: docs/runbook.md#nodewardcertificateexpiring
      - alert: NodewardNodeCertificatesExpiring
        expr: nodeward_node_certificates_expiring > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: nodes' certificates are about to expire ({{ $value }}). Run: nodeward doctor --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardnodecertificatesexpiring
  - name: nodeward-fleet
    rules:
      - alert: NodewardPoolNotReady
        expr: >-
          nodeward_nodes{status="not_ready"} > 1 and ignoring (status)
          nodeward_nodes{status="not_ready"} / ignoring (status) sum without (status) (nodeward_nodes) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value }} nodes of {{ $labels.pool }} are not ready. Run: nodeward problems --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardpoolnotready
      - alert: NodewardBrokenNodesSchedulable
        expr: nodeward_broken_schedulable_nodes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: broken nodes are not cordoned ({{ $value }}). Run: nodeward problems --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardbrokennodesschedulable
      - alert: NodewardAutomationTripped
        expr: nodeward_automation_tripped == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }}: automation has tripped. Run: nodeward automation status --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardautomationtripped
      - alert: NodewardBudgetSpent
        expr: nodeward_automation_waiting_nodes > 0 unless nodeward_automation_tripped == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: failing nodes wait for budget ({{ $value }}). Run: nodeward holds --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardbudgetspent
      - alert: NodewardOperationBlocked
        expr: nodeward_operations{state="blocked"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: operations are blocked ({{ $value }}). Run: nodeward op list --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardoperationblocked
      - alert: NodewardClusterFailed
        expr: nodeward_cluster_status{status=~"failed|delete_failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} is {{ $labels.status }}. Run: nodeward status --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardclusterfailed
      - alert: NodewardOrphans
        expr: nodeward_orphans > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: the provider has machines that nobody asked for ({{ $value }}). Run: nodeward status --cluster {{ $labels.cluster }}"
          runbook: docs/runbook.md#nodewardorphans

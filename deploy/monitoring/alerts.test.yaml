# promtool test rules alerts.test.yaml
# A check with no exp_alerts asserts that the alert does not fire.
rule_files: [alerts.yaml]
tests:
  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="nodeward"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: NodewardDown}
      - {eval_time: 4m, alertname: NodewardDown}
      - eval_time: 5m
        alertname: NodewardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: nodeward}
            exp_annotations:
              summary: "The controller cannot be scraped. Run: systemctl status nodeward-controller"
              runbook: docs/runbook.md#nodewarddown
  - name: a job that is never scraped is down
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: NodewardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: nodeward}
            exp_annotations:
              summary: "The controller cannot be scraped. Run: systemctl status nodeward-controller"
              runbook: docs/runbook.md#nodewarddown
  - name: a lost broker is one alert, and not lag as well
    interval: 1m
    input_series:
      - {series: 'nodeward_source_up{instance="a",cluster="prod",source="broker"}', values: 0x10}
      - {series: 'nodeward_source_up{instance="a",cluster="prod",source="slurm"}', values: 1x10}
      - {series: 'nodeward_ingest_lag_seconds{instance="a"}', values: 10+60x10}
      - {series: 'nodeward_ingest_lag_seconds{instance="b"}', values: 5x10}
      - {series: 'nodeward_ingest_lag_seconds{instance="c"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: NodewardSourceDown}
      - eval_time: 10m
        alertname: NodewardSourceDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cluster: prod, source: broker}
            exp_annotations:
              summary: "prod: no answer from broker. Run: nodeward doctor --cluster prod"
              runbook: docs/runbook.md#nodewardsourcedown
      - eval_time: 10m
        alertname: NodewardIngestBehind
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: "Reports reach the controller 5s late. Look at its CPU and the broker's."
              runbook: docs/runbook.md#nodewardingestbehind
  - name: only drops that go on matter
    interval: 1m
    input_series:
      - {series: 'nodeward_messages_dropped_total{reason="malformed"}', values: 0+10x30}
      - {series: 'nodeward_messages_dropped_total{reason="retained"}', values: 0 500x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: NodewardMessagesDropped
        exp_alerts:
          - exp_labels: {severity: warning, reason: malformed}
            exp_annotations:
              summary: "Messages are dropped as malformed. The controller's log names their topics."
              runbook: docs/runbook.md#nodewardmessagesdropped
  - name: silence is judged against the size of the cluster
    interval: 1m
    input_series:
      - {series: 'nodeward_agents{cluster="prod",state="silent"}', values: 5x15}
      - {series: 'nodeward_agents{cluster="prod",state="reporting"}', values: 95x15}
      - {series: 'nodeward_agents{cluster="big",state="silent"}', values: 5x15}
      - {series: 'nodeward_agents{cluster="big",state="reporting"}', values: 995x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: NodewardAgentsSilent
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod}
            exp_annotations:
              summary: "prod: 5% of agents are silent. Run: nodeward problems --cluster prod"
              runbook: docs/runbook.md#nodewardagentssilent
  - name: one node of a small pool wakes nobody
    interval: 1m
    input_series:
      - {series: 'nodeward_nodes{cluster="prod",pool="h100",status="not_ready"}', values: 16x10}
      - {series: 'nodeward_nodes{cluster="prod",pool="h100",status="running"}', values: 48x10}
      - {series: 'nodeward_nodes{cluster="prod",pool="small",status="not_ready"}', values: 1x10}
      - {series: 'nodeward_nodes{cluster="prod",pool="small",status="running"}', values: 2x10}
      - {series: 'nodeward_nodes{cluster="prod",pool="big",status="not_ready"}', values: 16x10}
      - {series: 'nodeward_nodes{cluster="prod",pool="big",status="running"}', values: 984x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: NodewardPoolNotReady
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod, pool: h100, status: not_ready}
            exp_annotations:
              summary: "prod: 16 nodes of h100 are not ready. Run: nodeward problems --cluster prod"
              runbook: docs/runbook.md#nodewardpoolnotready
  - name: a trip is told at once, and stands for the nodes that wait
    interval: 1m
    input_series:
      - {series: 'nodeward_automation_tripped{cluster="prod"}', values: 1x15}
      - {series: 'nodeward_automation_tripped{cluster="dev"}', values: 0x15}
      - {series: 'nodeward_automation_waiting_nodes{cluster="prod"}', values: 9x15}
      - {series: 'nodeward_automation_waiting_nodes{cluster="dev"}', values: 2x15}
    alert_rule_test:
      - eval_time: 0m
        alertname: NodewardAutomationTripped
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: "prod: automation has tripped. Run: nodeward automation status --cluster prod"
              runbook: docs/runbook.md#nodewardautomationtripped
      - eval_time: 15m
        alertname: NodewardBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, cluster: dev}
            exp_annotations:
              summary: "dev: failing nodes wait for budget (2). Run: nodeward holds --cluster dev"
              runbook: docs/runbook.md#nodewardbudgetspent
  - name: what may mend itself gets time to
    interval: 1m
    input_series:
      - {series: 'nodeward_broken_schedulable_nodes{cluster="prod"}', values: 3x30}
      - {series: 'nodeward_operations{cluster="prod",state="blocked"}', values: 1x30}
      - {series: 'nodeward_operations{cluster="prod",state="running"}', values: 4x30}
      - {series: 'nodeward_orphans{cluster="prod"}', values: 2x30}
      - {series: 'nodeward_webhook_up{webhook="oncall"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: NodewardBrokenNodesSchedulable}
      - {eval_time: 9m, alertname: NodewardOperationBlocked}
      - {eval_time: 9m, alertname: NodewardOrphans}
      - {eval_time: 9m, alertname: NodewardWebhookFailing}
      - eval_time: 30m
        alertname: NodewardBrokenNodesSchedulable
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod}
            exp_annotations:
              summary: "prod: broken nodes are not cordoned (3). Run: nodeward problems --cluster prod"
              runbook: docs/runbook.md#nodewardbrokennodesschedulable
      - eval_time: 30m
        alertname: NodewardOperationBlocked
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, state: blocked}
            exp_annotations:
              summary: "prod: operations are blocked (1). Run: nodeward op list --cluster prod"
              runbook: docs/runbook.md#nodewardoperationblocked
      - eval_time: 30m
        alertname: NodewardOrphans
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod}
            exp_annotations:
              summary: "prod: the provider has machines that nobody asked for (2). Run: nodeward status --cluster prod"
              runbook: docs/runbook.md#nodewardorphans
      - eval_time: 30m
        alertname: NodewardWebhookFailing
        exp_alerts:
          - exp_labels: {severity: warning, webhook: oncall}
            exp_annotations:
              summary: "The webhook oncall fails. Run: nodeward doctor"
              runbook: docs/runbook.md#nodewardwebhookfailing
  - name: certificates are about to expire
    interval: 1m
    input_series:
      - {series: nodeward_certificates_expiring, values: 1x10}
      - {series: 'nodeward_node_certificates_expiring{cluster="prod"}', values: 3x10}
      - {series: 'nodeward_node_certificates_expiring{cluster="lab"}', values: 0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: NodewardCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A certificate of the controller, the broker or their CA is about to expire. Run: nodeward doctor"
              runbook: docs/runbook.md#nodewardcertificateexpiring
      - eval_time: 10m
        alertname: NodewardNodeCertificatesExpiring
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod}
            exp_annotations:
              summary: "prod: nodes' certificates are about to expire (3). Run: nodeward doctor --cluster prod"
              runbook: docs/runbook.md#nodewardnodecertificatesexpiring
  - name: a warning is not a failure
    interval: 1m
    input_series:
      - {series: 'nodeward_cluster_status{cluster="old",status="delete_failed"}', values: 1x1}
      - {series: 'nodeward_cluster_status{cluster="prod",status="warning"}', values: 1x1}
      - {series: 'nodeward_cluster_status{cluster="prod",status="failed"}', values: 0x1}
    alert_rule_test:
      - eval_time: 1m
        alertname: NodewardClusterFailed
        exp_alerts:
          - exp_labels: {severity: warning, cluster: old, status: delete_failed}
            exp_annotations:
              summary: "old is delete_failed. Run: nodeward status --cluster old"
              runbook: docs/runbook.md#nodewardclusterfailed

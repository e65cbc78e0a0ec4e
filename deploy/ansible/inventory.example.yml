# Copy this beside `pki/` and `wheels.tar`. roles/nodeward/defaults/main.yml has every variable.
all:
  vars:
    nodeward_cluster: prod
    nodeward_broker_urls: ["mqtts://broker.example.com:8883"]
  children:
    nodeward_broker:
      hosts:
        broker.example.com:
    nodeward_controller:
      hosts:
        nodeward.example.com:
      vars:
        nodeward_controller_config: |
          # Name your schedulers here. With none, Nodeward shows health and cannot cordon.
          [clusters.prod]
    nodeward_nodes:
      hosts:
        gpu[0001:2000]:
      vars:
        nodeward_agent_config: |
          [checks.gpu]
          expected = 8
    nodeward_daemonset_nodes:

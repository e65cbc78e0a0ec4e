# docs/install.md walks through this.
- name: Broker
  hosts: nodeward_broker
  become: true
  gather_facts: false
  roles: [{role: nodeward, nodeward_part: broker}]

- name: Controller
  hosts: nodeward_controller
  become: true
  gather_facts: false
  roles: [{role: nodeward, nodeward_part: controller}]

- name: Agents
  hosts: nodeward_nodes
  become: true
  gather_facts: false
  roles: [{role: nodeward, nodeward_part: agent}]

- name: Nodes whose agent is the DaemonSet's
  hosts: nodeward_daemonset_nodes
  become: true
  gather_facts: false
  roles: [{role: nodeward, nodeward_part: credentials}]

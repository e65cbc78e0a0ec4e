# What to install on the host: agent, controller, broker, or credentials (a node's, for the DaemonSet).
nodeward_part: agent

# On the machine that runs Ansible: an archive of wheels, and the folder that `nodeward pki` made.
nodeward_wheels: "{{ inventory_dir }}/wheels.tar"
nodeward_pki: "{{ inventory_dir }}/pki"
# The first admin's token. It is made if the file does not exist.
nodeward_admin_token_file: "{{ inventory_dir }}/admin.token"

# On the hosts: the Python that the wheels were built for, with its venv module.
nodeward_python: /usr/bin/python3

nodeward_cluster: default
# The name that the scheduler has for the node, and that its certificate was issued to.
nodeward_node: "{{ inventory_hostname }}"
# One address, or those of a broker cluster. Each host gets its own order, which spreads the load.
nodeward_broker_urls: ["mqtts://{{ groups.nodeward_broker | first }}:8883"]
nodeward_listen: "0.0.0.0:8470"

# Nodes enrol with a join token, and need no `nodeward pki issue`. The controller then gets the CA's key.
nodeward_enroll: false
nodeward_enroll_urls: "{{ groups.nodeward_controller | map('regex_replace', '^(.+)$', 'https://\\1:' ~ nodeward_listen.split(':')[-1]) }}"
# It is made if the file does not exist.
nodeward_join_token_file: "{{ inventory_dir }}/join.token"

# Further TOML: first any top-level keys, then tables.
nodeward_agent_config: ""
nodeward_controller_config: "[clusters.{{ nodeward_cluster | to_json }}]"

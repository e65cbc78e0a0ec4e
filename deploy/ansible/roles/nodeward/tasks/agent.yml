- name: Give the node its credentials
  ansible.builtin.import_tasks: credentials.yml

- name: Write the agent's config
  ansible.builtin.template:
    src: agent.toml.j2
    dest: /etc/nodeward/agent.toml
    mode: "0644"
    validate: /opt/nodeward/bin/nodeward-agent scan /dev/null --config %s
  notify: Restart the service

- name: Run the agent
  ansible.builtin.import_tasks: service.yml

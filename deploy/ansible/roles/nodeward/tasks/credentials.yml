- name: Make the folder for the node's credentials
  ansible.builtin.file: {path: "{{ item.path }}", state: directory, mode: "{{ item.mode }}"}
  loop: [{path: /etc/nodeward, mode: "0755"}, {path: /etc/nodeward/node, mode: "0700"}]

# The agent reads them at every connect, so a renewal needs no restart.
- name: Copy the node's credentials
  ansible.builtin.copy:
    src: "{{ nodeward_pki }}/nodes/{{ nodeward_cluster }}/{{ nodeward_node }}/"
    dest: /etc/nodeward/node/
    mode: "0600"
  diff: false

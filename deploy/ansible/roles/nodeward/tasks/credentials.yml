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
  when: not nodeward_enroll | bool

- name: Give the node what it enrols with
  ansible.builtin.copy: {content: "{{ item.value }}\n", dest: "/etc/nodeward/node/{{ item.key }}", mode: "0600"}
  loop: "{{ files | dict2items if nodeward_enroll | bool else [] }}"
  vars:
    files:
      ca.crt: "{{ lookup('ansible.builtin.file', nodeward_pki ~ '/ca.crt') }}"
      join.token: "{{ lookup('ansible.builtin.password', nodeward_join_token_file, chars=['hexdigits'], length=64) }}"
  no_log: true

- name: Add the controller's group
  ansible.builtin.group: {name: nodeward, system: true}

- name: Add the controller's account
  ansible.builtin.user: {name: nodeward, group: nodeward, system: true, create_home: false, shell: /usr/sbin/nologin}

- name: Make the folder for the controller's credentials
  ansible.builtin.file: {path: "{{ item.path }}", state: directory, group: "{{ item.group }}", mode: "{{ item.mode }}"}
  loop:
    - {path: /etc/nodeward, group: root, mode: "0755"}
    - {path: /etc/nodeward/controller, group: nodeward, mode: "0750"}

- name: Copy the controller's credentials
  ansible.builtin.copy:
    src: "{{ nodeward_pki }}/controller/"
    dest: /etc/nodeward/controller/
    group: nodeward
    mode: "0640"
  diff: false
  notify: Restart the service

- name: Copy the first admin's token
  ansible.builtin.copy:
    content: "{{ lookup('ansible.builtin.password', nodeward_admin_token_file, chars=['hexdigits'], length=64) }}"
    dest: /etc/nodeward/controller/admin.token
    group: nodeward
    mode: "0640"
  no_log: true
  notify: Restart the service

# The controller reads them at every enrolment, so a change needs no restart.
- name: Give the controller what it signs with
  ansible.builtin.copy: {src: "{{ nodeward_pki }}/{{ item }}", dest: /etc/nodeward/controller/, group: nodeward, mode: "0640"}
  loop: [ca.key, ledger.json]
  diff: false
  when: nodeward_enroll | bool

- name: Copy the join token
  ansible.builtin.copy:
    content: "{{ lookup('ansible.builtin.password', nodeward_join_token_file, chars=['hexdigits'], length=64) }}"
    dest: /etc/nodeward/controller/join.token
    group: nodeward
    mode: "0640"
  no_log: true
  when: nodeward_enroll | bool

- name: Write the controller's config
  ansible.builtin.template:
    src: controller.toml.j2
    dest: /etc/nodeward/controller.toml
    group: nodeward
    mode: "0640"
    validate: /opt/nodeward/bin/nodeward-controller check --config %s
  notify: Restart the service

- name: Run the controller
  ansible.builtin.import_tasks: service.yml

- name: Install Mosquitto
  ansible.builtin.package: {name: mosquitto}
  tags: packages

- name: Make its folders
  ansible.builtin.file: {path: "{{ item }}", state: directory, mode: "0755"}
  loop: [/etc/mosquitto/conf.d, /etc/mosquitto/nodeward, /etc/systemd/system/mosquitto.service.d]

- name: Allow it a connection for each node
  ansible.builtin.copy:
    content: "[Service]\nLimitNOFILE=262144\n"
    dest: /etc/systemd/system/mosquitto.service.d/nodeward.conf
    mode: "0644"
  notify: Restart Mosquitto

# Only a restart ends the connections of revoked nodes. A reload does for the rest, and disconnects nobody.
- name: Copy its credentials and the ACL
  ansible.builtin.copy:
    src: "{{ nodeward_pki }}/broker/{{ item }}"
    dest: /etc/mosquitto/nodeward/
    owner: mosquitto
    group: mosquitto
    mode: "0600"
  loop: [ca.crt, broker.crt, broker.key, acl]
  diff: false
  notify: Reload Mosquitto

- name: Copy the revocation list
  ansible.builtin.copy: {src: "{{ nodeward_pki }}/broker/crl.pem", dest: /etc/mosquitto/nodeward/, mode: "0644"}
  notify: Restart Mosquitto

- name: Copy its config
  ansible.builtin.copy:
    src: "{{ nodeward_pki }}/broker/mosquitto.conf"
    dest: /etc/mosquitto/conf.d/nodeward.conf
    mode: "0644"
  notify: Restart Mosquitto

- name: Have it read that config, which not every distribution does
  ansible.builtin.lineinfile: {path: /etc/mosquitto/mosquitto.conf, line: include_dir /etc/mosquitto/conf.d}
  notify: Restart Mosquitto

- name: Apply the changes
  ansible.builtin.meta: flush_handlers

- name: Keep Mosquitto running
  ansible.builtin.systemd: {name: mosquitto, enabled: true, state: started}

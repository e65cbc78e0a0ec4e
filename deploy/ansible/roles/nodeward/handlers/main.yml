# A host that has both the agent and the controller has one install for the two.
- name: Restart what runs the old version
  ansible.builtin.command: systemctl try-restart nodeward-*.service
  changed_when: true

- name: Restart the service
  ansible.builtin.systemd: {name: "nodeward-{{ nodeward_part }}", state: restarted, daemon_reload: true}

- name: Restart Mosquitto
  ansible.builtin.systemd: {name: mosquitto, state: restarted, daemon_reload: true}

- name: Reload Mosquitto
  ansible.builtin.systemd: {name: mosquitto, state: reloaded}

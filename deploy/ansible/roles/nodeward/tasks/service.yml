- name: Install the unit
  ansible.builtin.copy: {src: "nodeward-{{ nodeward_part }}.service", dest: /etc/systemd/system/, mode: "0644"}
  notify: Restart the service

- name: Apply the changes
  ansible.builtin.meta: flush_handlers

- name: Keep the service running
  ansible.builtin.systemd: {name: "nodeward-{{ nodeward_part }}", enabled: true, state: started}

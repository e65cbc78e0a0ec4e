- name: Install Nodeward
  ansible.builtin.import_tasks: install.yml
  when: nodeward_part in ["agent", "controller"]
  tags: packages

- name: Set up the {{ nodeward_part }}
  ansible.builtin.include_tasks: "{{ nodeward_part }}.yml"

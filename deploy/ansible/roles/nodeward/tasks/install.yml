- name: Make /opt/nodeward
  ansible.builtin.file: {path: /opt/nodeward, state: directory, mode: "0755"}

- name: Copy the wheels
  ansible.builtin.copy: {src: "{{ nodeward_wheels }}", dest: /opt/nodeward/wheels.tar, mode: "0644"}
  register: nodeward_archive

- name: See whether they are installed
  ansible.builtin.command: cmp /opt/nodeward/wheels.tar /opt/nodeward/installed.tar
  register: nodeward_installed
  check_mode: false
  changed_when: false
  failed_when: false

# One step, whose last line records it, so that an interrupted install is done again.
- name: Install them, without a package index
  ansible.builtin.shell:
    chdir: /opt/nodeward
    cmd: |
      set -eu
      umask 022
      rm -rf wheels && mkdir wheels && tar -xf wheels.tar -C wheels --no-same-owner
      {{ nodeward_python | quote }} -m venv .
      bin/pip install --no-index --force-reinstall wheels/*.whl
      rm -r wheels
      ln -f wheels.tar installed.tar
  when: nodeward_archive is changed or nodeward_installed.rc != 0
  changed_when: true
  notify: Restart what runs the old version

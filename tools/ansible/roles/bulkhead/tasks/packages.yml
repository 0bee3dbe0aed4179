---
- name: Find the packages that are due
  bulkhead_packages:
    wanted: "{{ bulkhead_packages }}"
    files: "{{ query('ansible.builtin.fileglob', bulkhead_debs ~ '/*.deb') if bulkhead_debs else [] }}"
    upgrade: "{{ bulkhead_upgrading }}"
  register: bulkhead_due

- name: Install them
  when: bulkhead_due.files | length > 0 and not ansible_check_mode
  block:
    - name: Copy the packages
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /var/cache/bulkhead-ansible/
        mode: "0644"
        directory_mode: "0755"
      loop: "{{ bulkhead_due.files }}"

    # Not the apt module, which needs python3-apt and installs local files without apt's resolver.
    - name: Update the lists of Debian's packages  # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [apt-get, update]
      changed_when: false
      when: bulkhead_apt_update | bool

    - name: Run apt-get
      ansible.builtin.command:
        argv: >-
          {{ ['apt-get', 'install', '--yes', '--no-remove', '-o', 'DPkg::Lock::Timeout=300']
             + (['etcd-server'] if 'bulkhead_mds' in group_names and not bulkhead_upgrading else [])
             + ['/var/cache/bulkhead-ansible/'] | product(bulkhead_due.files | map('basename')) | map('join') | list }}
      environment:
        DEBIAN_FRONTEND: noninteractive
        NEEDRESTART_SUSPEND: "1"  # or it might restart the daemons of all hosts at once
      changed_when: true

  always:
    - name: Remove the copies
      ansible.builtin.file:
        path: /var/cache/bulkhead-ansible
        state: absent

---
# The rolling upgrade of docs/reference/upgrades.md. It stops at the first failure, and a second
# run goes on from there.
- name: Upgrade each MDS
  hosts: bulkhead_mds
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    bulkhead_upgrading: true
  tasks:
    - name: Install the new packages
      ansible.builtin.import_role: {name: bulkhead, tasks_from: packages}
    - name: Restart the MDS
      ansible.builtin.import_role: {name: bulkhead, tasks_from: restart_mds}

- name: Upgrade each node
  hosts: bulkhead_nodes
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    bulkhead_upgrading: true
  tasks:
    - name: Install the new packages
      ansible.builtin.import_role: {name: bulkhead, tasks_from: packages}
    - name: Restart the node
      ansible.builtin.import_role: {name: bulkhead, tasks_from: restart_node}

- name: Upgrade the clients and the administrator's host
  hosts: bulkhead_clients:bulkhead_admin
  become: true
  gather_facts: false
  serial: [1, 25%]
  any_errors_fatal: true
  vars:
    bulkhead_upgrading: true
  tasks:
    - name: Install the new packages
      ansible.builtin.import_role: {name: bulkhead, tasks_from: packages}
    - name: Hand the mounts over
      ansible.builtin.import_role: {name: bulkhead, tasks_from: restart_clients}

---
- name: Install the realm, and bring it in line with the inventory
  hosts: bulkhead_mds:bulkhead_nodes:bulkhead_admin:bulkhead_clients
  become: true
  gather_facts: false
  roles:
    - bulkhead

- name: Restart each daemon whose config has changed
  hosts: bulkhead_mds:bulkhead_nodes
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Restart the MDS
      ansible.builtin.include_role: {name: bulkhead, tasks_from: restart_mds}
      when: "'bulkhead_mds' in group_names"
    - name: Restart the node
      ansible.builtin.include_role: {name: bulkhead, tasks_from: restart_node}
      when: "'bulkhead_nodes' in group_names"

---
- name: See whether the node is out of date
  bulkhead_outdated:
    daemon: node
    programs: "{{ bulkhead_upgrading }}"
  register: bulkhead_daemon

- name: Restart the node
  ansible.builtin.include_tasks: restart.yml
  vars:
    bulkhead_unit: bulkhead-server
    bulkhead_own: "{{ bulkhead_node_address }}"
    bulkhead_show: [node, list, --json]
    bulkhead_match: [name, "{{ inventory_hostname }}"]
    bulkhead_before:
      - [node, maintenance, "{{ inventory_hostname }}", "on"]
      - [node, check, "{{ inventory_hostname }}"]
    bulkhead_after:
      - [node, maintenance, "{{ inventory_hostname }}", "off"]
  when: bulkhead_daemon is changed and not ansible_check_mode

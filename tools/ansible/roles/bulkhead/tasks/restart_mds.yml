---
- name: See whether the MDS is out of date
  bulkhead_outdated:
    daemon: mds
    programs: "{{ bulkhead_upgrading }}"
  register: bulkhead_daemon

- name: Restart the MDS
  ansible.builtin.include_tasks: restart.yml
  vars:
    bulkhead_unit: bulkhead-mds
    bulkhead_own: "{{ bulkhead_mds_addresses[inventory_hostname] }}"
    bulkhead_show: [mds, list, --json]
    bulkhead_match: [address, "{{ bulkhead_own }}"]
    bulkhead_before: "{{ [['mds', 'handover', bulkhead_own]] if groups.bulkhead_mds | length > 1 else [] }}"
    bulkhead_after: "{{ [['mds', 'resume', bulkhead_own]] if groups.bulkhead_mds | length > 1 else [] }}"
  when: bulkhead_daemon is changed and not ansible_check_mode

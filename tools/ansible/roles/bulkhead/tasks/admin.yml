---
- name: Look for the administrator's config
  ansible.builtin.stat:
    path: /etc/bulkhead/config
    get_checksum: false
  register: bulkhead_admin_mark

- name: Join as the administrator
  ansible.builtin.include_tasks: join.yml
  vars:
    bulkhead_inviter: "{{ groups.bulkhead_mds[0] }}"
    bulkhead_invite: [bulkhead, client, invite, --admin]
    bulkhead_join: [bulkhead, client, join]
  when: not bulkhead_admin_mark.stat.exists

- name: List the MDS in the administrator's config
  bulkhead_config:
    path: /etc/bulkhead/config
    settings: "{{ bulkhead_client_config }}"
    mds: "{{ bulkhead_mds_list }}"

- name: Wait for every MDS
  ansible.builtin.command:
    argv: "{{ bulkhead_cli + ['mds', 'list', '--wait', '--timeout', bulkhead_start_timeout_sec | string] }}"
  changed_when: false

---
- name: Get a credential and the key for each new volume
  ansible.builtin.include_tasks: join.yml
  vars:
    bulkhead_inviter: "{{ bulkhead_admin_host }}"
    bulkhead_invite: >-
      {{ bulkhead_cli + ['client', 'invite', '--label=' ~ inventory_hostname ~ '.' ~ bulkhead_home.kind]
         + bulkhead_home.flags + ['--', bulkhead_home.volume] }}
    bulkhead_join: [bulkhead, client, join, "{{ bulkhead_home.directory }}"]
  loop: "{{ bulkhead_mount_plan.homes | rejectattr('joined') | list }}"
  loop_control:
    loop_var: bulkhead_home
    label: "{{ bulkhead_home.volume }}"

- name: Write the clients' settings
  bulkhead_config:
    path: "{{ item }}/config"
    settings: "{{ bulkhead_client_config }}"
    mds: "{{ bulkhead_mds_list }}"
  loop: "{{ bulkhead_mount_plan.homes | map(attribute='directory') | list }}"

- name: Mount the volumes
  bulkhead_mounts:
    mounts: "{{ bulkhead_mounts }}"
    volumes: "{{ hostvars[bulkhead_admin_host].bulkhead_volumes | default(bulkhead_volumes) }}"
  register: bulkhead_mounted

- name: Revoke the credentials that no mount uses
  bulkhead_revoke:
    volume: "{{ item.volume }}"
    label: "{{ inventory_hostname }}.{{ item.kind }}"
    key_files: "{{ item.key_files }}"
  delegate_to: "{{ bulkhead_admin_host }}"
  loop: "{{ bulkhead_mounted.unused }}"

- name: Remove them, and this host's copies of their keys
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ bulkhead_mounted.unused | map(attribute='directory') | list }}"

---
- name: Check the groups
  ansible.builtin.assert:
    that:
      - groups.bulkhead_mds | default([]) | length not in [0, 2]
      - groups.bulkhead_admin | default([]) | length == 1
      - bulkhead_admin_host not in groups.bulkhead_mds + groups.bulkhead_nodes | default([])
    fail_msg: >-
      Put one host, or three or more, in bulkhead_mds. Put one host in bulkhead_admin: it holds
      every volume's key, so it may be neither an MDS nor a storage node.
    quiet: true

- name: Install the packages
  ansible.builtin.import_tasks: packages.yml

- name: Set up the MDS
  ansible.builtin.include_tasks: mds.yml
  when: "'bulkhead_mds' in group_names"

- name: Set up the administrator's host
  ansible.builtin.include_tasks: admin.yml
  when: inventory_hostname == bulkhead_admin_host

- name: Set up the storage nodes
  ansible.builtin.include_tasks: node.yml
  when: "'bulkhead_nodes' in group_names"

# Before the volumes, since one that is mounted cannot be deleted.
- name: Remove mounts
  bulkhead_mounts:
    mounts: "{{ bulkhead_mounts }}"
    only_remove: true
  register: bulkhead_mount_plan
  when: "'bulkhead_clients' in group_names"

- name: Manage StorageSets, tenants and volumes
  bulkhead_realm:
    racks: "{{ bulkhead_racks }}"
    storagesets: "{{ bulkhead_storagesets }}"
    tenants: "{{ bulkhead_tenants }}"
    volumes: "{{ bulkhead_volumes }}"
  when: inventory_hostname == bulkhead_admin_host

- name: Set up mounts
  ansible.builtin.include_tasks: client.yml
  when: "'bulkhead_clients' in group_names"

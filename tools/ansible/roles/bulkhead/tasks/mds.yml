---
- name: Look for a realm on every MDS
  ansible.builtin.stat:
    path: /etc/bulkhead/mds/config
    get_checksum: false
  register: bulkhead_mds_marks
  delegate_to: "{{ item }}"
  loop: "{{ groups.bulkhead_mds }}"
  run_once: true

# An MDS that was reinstalled joins the others, even if it is the first of the group.
- name: Choose the MDS that invites the others
  ansible.builtin.set_fact:
    bulkhead_members: "{{ bulkhead_found }}"
    bulkhead_founder: "{{ (bulkhead_found + groups.bulkhead_mds) | first }}"
  vars:
    bulkhead_found: "{{ bulkhead_mds_marks.results | selectattr('stat.exists') | map(attribute='item') | list }}"

- name: Refuse to put a new realm in the place of one that is lost
  when: not bulkhead_members
  block:
    - name: Look for a realm on the administrator's host
      ansible.builtin.stat:
        path: /etc/bulkhead/config
        get_checksum: false
      register: bulkhead_admin_mark
      delegate_to: "{{ bulkhead_admin_host }}"

    - name: Check that there was none
      ansible.builtin.assert:
        that: not bulkhead_admin_mark.stat.exists
        fail_msg: >-
          {{ bulkhead_admin_host }} belongs to a realm, but no host of bulkhead_mds has
          /etc/bulkhead/mds/config. Correct the group, or restore an MDS from a backup.
        quiet: true

- name: Make the realm, or prepare it for more MDS
  ansible.builtin.command:
    argv: [bulkhead, realm, init, --mds, "{{ bulkhead_mds_list | join(',') }}"]
  register: bulkhead_init
  changed_when: not bulkhead_init.stdout.startswith('Nothing to do')
  when:
    - inventory_hostname == bulkhead_founder == groups.bulkhead_mds[0]
    - bulkhead_members != groups.bulkhead_mds

- name: Join the realm
  ansible.builtin.include_tasks: join.yml
  vars:
    bulkhead_inviter: "{{ bulkhead_founder }}"
    bulkhead_invite: [bulkhead, mds, invite, "{{ bulkhead_mds_addresses[inventory_hostname] }}"]
    bulkhead_join: [bulkhead, mds, join]
  when: inventory_hostname not in bulkhead_members + [bulkhead_founder]

- name: Write the MDS's settings
  bulkhead_config:
    path: /etc/bulkhead/mds/config
    settings: "{{ bulkhead_mds_config }}"

# A lone MDS learns of etcd, and so of the others, only when it starts.
- name: Start the MDS
  ansible.builtin.systemd:
    name: bulkhead-mds
    enabled: true
    state: "{{ 'restarted' if bulkhead_init.changed and bulkhead_members | length == 1 else 'started' }}"
  when: not (ansible_check_mode and bulkhead_due is changed)

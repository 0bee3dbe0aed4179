---
- name: Check the targets
  ansible.builtin.assert:
    that:
      - bulkhead_targets is not string
      - bulkhead_targets | reject('match', '/[^,$\\n]*$') | list == []
    fail_msg: Make bulkhead_targets a list of absolute paths, without a comma or a dollar sign.
    quiet: true

- name: Look for the node's config
  ansible.builtin.stat:
    path: /etc/bulkhead/node/config
    get_checksum: false
  register: bulkhead_node_mark

- name: Join the realm
  ansible.builtin.include_tasks: join.yml
  vars:
    bulkhead_inviter: "{{ bulkhead_admin_host }}"
    bulkhead_invite: "{{ bulkhead_cli + ['node', 'token', '--', inventory_hostname] }}"
    bulkhead_join: >-
      {{ ['bulkhead', 'node', 'join']
         + (['--listen=' ~ bulkhead_node_address] if bulkhead_numeric else [])
         + (['--targets=' ~ bulkhead_targets | join(',')] if bulkhead_targets else []) }}
  when: not bulkhead_node_mark.stat.exists

- name: Write the node's settings
  bulkhead_config:
    path: /etc/bulkhead/node/config
    settings: "{{ ({} if bulkhead_numeric else {'advertise': bulkhead_node_address}) | combine(bulkhead_node_config) }}"
    mds: "{{ bulkhead_mds_list }}"
    targets: "{{ bulkhead_targets }}"

- name: Start the node
  ansible.builtin.systemd:
    name: bulkhead-server
    enabled: true
    state: started
  when: not (ansible_check_mode and bulkhead_due is changed)

- name: Wait until the realm sees the node
  ansible.builtin.command:
    argv: "{{ bulkhead_cli + ['node', 'show', '--json', '--', inventory_hostname] }}"
  delegate_to: "{{ bulkhead_admin_host }}"
  register: bulkhead_node
  until: bulkhead_node.rc == 0 and (bulkhead_node.stdout | from_json).state == 'up'
  retries: "{{ bulkhead_tries }}"
  delay: 2
  changed_when: false
  when: not ansible_check_mode

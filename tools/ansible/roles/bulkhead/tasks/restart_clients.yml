---
- name: See whether a client is out of date
  bulkhead_outdated:
    daemon: client
    programs: true
  register: bulkhead_daemon

- name: Hand each mount over to the new client  # noqa: no-handler
  ansible.builtin.command:
    argv: [bulkhead, client, upgrade, --all]
  changed_when: true
  when: bulkhead_daemon is changed

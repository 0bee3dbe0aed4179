---
# One daemon. The mark outlives a run that fails, so that the next one finishes the job.
- name: Wait until all data is fully protected
  ansible.builtin.command:
    argv: "{{ bulkhead_cli + ['status', '--wait', '--timeout', bulkhead_protected_timeout_sec | string] }}"
  delegate_to: "{{ bulkhead_admin_host }}"
  changed_when: false
  when: not bulkhead_daemon.interrupted

- name: Mark the restart as begun
  ansible.builtin.file:
    path: "{{ bulkhead_daemon.mark }}"
    state: touch
    mode: "0644"

- name: Take the daemon out of service
  when: bulkhead_daemon.running
  block:
    - name: Tell the realm
      ansible.builtin.command:
        argv: "{{ bulkhead_cli + item }}"
      delegate_to: "{{ bulkhead_admin_host }}"
      loop: "{{ bulkhead_before }}"
      changed_when: true

  rescue:
    - name: Put it back as it was
      ansible.builtin.command:
        argv: "{{ bulkhead_cli + item }}"
      delegate_to: "{{ bulkhead_admin_host }}"
      loop: "{{ bulkhead_after }}"
      changed_when: true

    - name: Stop here
      ansible.builtin.fail:
        msg: The realm cannot do without this daemon now. Mend what it named above, and run this again.

- name: Restart this host's etcd, if it has one  # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: [systemctl, try-restart, bulkhead-etcd]
  changed_when: true
  when: bulkhead_unit == 'bulkhead-mds' and bulkhead_upgrading

- name: Restart it
  ansible.builtin.systemd:
    name: "{{ bulkhead_unit }}"
    state: restarted
    daemon_reload: true

# Until then, the realm's word might be about the process before.
- name: Wait until it listens
  ansible.builtin.wait_for:
    host: "{{ bulkhead_address }}"
    port: "{{ bulkhead_own.rpartition(':')[2] }}"
    timeout: "{{ bulkhead_start_timeout_sec }}"
    msg: "{{ bulkhead_unit }} did not start: see journalctl -u {{ bulkhead_unit }}"

- name: Wait until the realm sees the installed release
  ansible.builtin.command:
    argv: "{{ bulkhead_cli + bulkhead_show }}"
  delegate_to: "{{ bulkhead_admin_host }}"
  register: bulkhead_rows
  until: >-
    bulkhead_rows.rc == 0
    and bulkhead_rows.stdout | from_json | selectattr(bulkhead_match[0], 'eq', bulkhead_match[1])
        | selectattr('release', 'eq', bulkhead_daemon.release) | list | length > 0
  retries: "{{ bulkhead_tries }}"
  delay: 2
  changed_when: false

- name: Put it back into service, and wait until all data is fully protected
  ansible.builtin.command:
    argv: "{{ bulkhead_cli + item }}"
  delegate_to: "{{ bulkhead_admin_host }}"
  loop: "{{ bulkhead_after + [['status', '--wait', '--timeout', bulkhead_protected_timeout_sec | string]] }}"
  changed_when: item[0] != 'status'

- name: Mark the restart as done
  ansible.builtin.file:
    path: "{{ bulkhead_daemon.mark }}"
    state: absent

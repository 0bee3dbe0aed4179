---
# Pipes what bulkhead_invite prints on bulkhead_inviter into bulkhead_join on this host. That text
# is secret. The commands' complaints are not, and no_log would hide them too.
- name: Get an invitation
  ansible.builtin.command:
    argv: "{{ bulkhead_invite }}"
  delegate_to: "{{ bulkhead_inviter }}"
  register: bulkhead_invitation
  changed_when: true
  failed_when: false
  no_log: true

- name: Join with it
  ansible.builtin.command:
    argv: "{{ bulkhead_join }}"
    stdin: "{{ bulkhead_invitation.stdout | string }}"
  register: bulkhead_joining
  changed_when: true
  failed_when: false
  no_log: true
  when: not ansible_check_mode and bulkhead_invitation.rc | default(1) == 0

- name: Forget the invitation
  ansible.builtin.set_fact:
    bulkhead_complaint: >-
      {{ '' if ansible_check_mode or bulkhead_last.rc | default(1) == 0
         else bulkhead_last.stderr | default('') or bulkhead_last.msg | default('it failed') }}
    bulkhead_invitation: {}
  vars:
    bulkhead_last: "{{ bulkhead_invitation if bulkhead_joining.skipped is defined else bulkhead_joining }}"
  no_log: true

- name: Report on joining
  ansible.builtin.assert:
    that: not bulkhead_complaint
    fail_msg: "{{ bulkhead_complaint or 'none' }}"
    quiet: true
  changed_when: ansible_check_mode

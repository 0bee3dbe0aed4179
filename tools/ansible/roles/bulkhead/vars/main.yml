---
bulkhead_admin_host: "{{ groups.bulkhead_admin | first }}"
bulkhead_cli: [bulkhead, --config, /etc/bulkhead/config]
bulkhead_tries: "{{ bulkhead_start_timeout_sec | int // 2 }}"

# Another host's defaults are not among its hostvars.
bulkhead_mds_addresses: >-
  {%- set found = {} -%}
  {%- for host in groups.bulkhead_mds -%}
  {%- set address = hostvars[host].bulkhead_address | default(host) -%}
  {%- set _ = found.update({host: ('[%s]:7400' if ':' in address else '%s:7400') % address}) -%}
  {%- endfor -%}
  {{ found }}
bulkhead_racks: >-
  {%- set found = {} -%}
  {%- for host in groups.bulkhead_nodes | default([]) if hostvars[host].bulkhead_rack is defined -%}
  {%- set _ = found.update({host: hostvars[host].bulkhead_rack | string}) -%}
  {%- endfor -%}
  {{ found }}
bulkhead_mds_list: "{{ bulkhead_mds_addresses.values() | list }}"
# Debian resolves a host's own name to loopback, so a node that has a name listens everywhere.
bulkhead_numeric: "{{ bulkhead_address is match('[0-9.]+$|.*:') }}"
bulkhead_node_address: "{{ ('[%s]:7401' if ':' in bulkhead_address else '%s:7401') % bulkhead_address }}"

bulkhead_packages: >-
  {{ ['bulkhead-cli']
     + (['bulkhead-mds'] if 'bulkhead_mds' in group_names else [])
     + (['bulkhead-server'] if 'bulkhead_nodes' in group_names else [])
     + (['bulkhead-client'] if 'bulkhead_clients' in group_names else [])
     + (['bulkhead-dkms'] if 'kernel' in bulkhead_mounts | map(attribute='options', default=[]) | flatten else []) }}

---
# A directory on the controller with what tools/package built. If empty, the packages must be there.
bulkhead_debs: ""
bulkhead_apt_update: true

# The name or IP address by which the other hosts reach this one.
bulkhead_address: "{{ inventory_hostname }}"

# Of a storage node. Without targets, it has one in /var/lib/bulkhead/node.
bulkhead_targets: []

# More keys for the config files.
bulkhead_mds_config: {}
bulkhead_node_config: {}
bulkhead_client_config: {}

bulkhead_storagesets: []
bulkhead_tenants: []
bulkhead_volumes: []
bulkhead_mounts: []

# For a daemon to come up, and for the data to be fully protected between two restarts.
bulkhead_start_timeout_sec: 120
bulkhead_protected_timeout_sec: 3600

# Set by upgrade.yml. Otherwise no package is replaced.
bulkhead_upgrading: false

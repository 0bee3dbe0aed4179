---
# Three MDS, six storage nodes and two hosts that mount. docs/reference/ansible.md has every variable.
all:
  vars:
    bulkhead_debs: "{{ playbook_dir }}/../../build-package/debs"

    bulkhead_storagesets:
      - name: fast
        ec: 4+2
        nodes: "{{ groups.bulkhead_nodes }}"
        bandwidth: 20G

    bulkhead_tenants:
      - name: acme
        quota: 100T

    bulkhead_volumes:
      - name: acme/models
        storageset: fast
        quota: 10T
        min_bandwidth: 2G
        protect: true
      - name: acme/scratch
        storageset: fast
        quota: 50T
        max_bandwidth: 10G
        owner: 1000
        group: 1000
        mode: "2775"

  children:
    bulkhead_mds:
      hosts:
        mds[1:3]:

    bulkhead_nodes:
      hosts:
        store[1:3]:
          bulkhead_rack: r1
        store[4:6]:
          bulkhead_rack: r2
      vars:
        bulkhead_targets: [/mnt/nvme0/bulkhead, /mnt/nvme1/bulkhead]

    bulkhead_admin:
      hosts:
        admin:

    bulkhead_clients:
      hosts:
        gpu[1:2]:
      vars:
        bulkhead_client_config:
          memory_limit: 4G
        bulkhead_mounts:
          - volume: acme/models
            path: /mnt/models
            read_only: true
          - volume: acme/scratch
            path: /mnt/scratch

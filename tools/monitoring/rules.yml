# Bulkhead's alerts, for the Prometheus of one realm. rules_test.yml has a case for each.
groups:
  # `resource` is data or metadata. A `pool` is what volumes share of it: a StorageSet, or an MDS.
  - name: bulkhead-load
    rules:
      # As the servers' scheduler does, this counts an operation as 32 KiB more.
      - record: volume:bulkhead_load:rate5m
        labels: {resource: data}
        expr: >-
          sum by (tenant, volume) (
            rate(bulkhead_server_bytes_total[5m])
            + 32768 * rate(bulkhead_server_operations_total[5m]))
          * on (tenant, volume) group_left (pool)
          topk by (tenant, volume) (1,
            label_replace(bulkhead_realm_volume_info, "pool", "$1", "storageset", "(.*)"))
      - record: volume:bulkhead_load:rate5m
        labels: {resource: metadata}
        expr: >-
          sum by (tenant, volume, pool) (label_replace(
            rate(bulkhead_mds_operations_total[5m]), "pool", "$1", "instance", "(.*)"))
      - record: volume:bulkhead_load:share
        expr: >-
          (volume:bulkhead_load:rate5m > 0) / on (resource, pool) group_left ()
          sum by (resource, pool) (volume:bulkhead_load:rate5m)
      - record: volume:bulkhead_latency_seconds:p99
        labels: {resource: data}
        expr: >-
          histogram_quantile(0.99, sum by (tenant, volume, le) (
            rate(bulkhead_server_request_duration_seconds_bucket[5m]))) > 0
      - record: volume:bulkhead_throttled:ratio5m
        labels: {resource: data}
        expr: >-
          sum by (tenant, volume) (rate(bulkhead_server_throttled_seconds_total[5m]))
          / (sum by (tenant, volume) (rate(bulkhead_server_request_duration_seconds_sum[5m])) > 0)
      - record: volume:bulkhead_latency_seconds:p99
        labels: {resource: metadata}
        expr: >-
          histogram_quantile(0.99, sum by (tenant, volume, le) (
            rate(bulkhead_mds_request_duration_seconds_bucket[5m]))) > 0
      - record: volume:bulkhead_throttled:ratio5m
        labels: {resource: metadata}
        expr: >-
          sum by (tenant, volume) (rate(bulkhead_mds_throttled_seconds_total[5m]))
          / (sum by (tenant, volume) (rate(bulkhead_mds_request_duration_seconds_sum[5m])) > 0)
      # A volume that is far slower than its own usual, and not through its own load or its cap.
      - record: volume:bulkhead_crowded:p99
        expr: >-
          0 * (volume:bulkhead_load:share <= 0.5) + on (tenant, volume, resource) group_left () (
            volume:bulkhead_latency_seconds:p99 > 0.005
            and volume:bulkhead_latency_seconds:p99
              > 3 * quantile_over_time(0.5, volume:bulkhead_latency_seconds:p99[1d])
            unless volume:bulkhead_throttled:ratio5m > 0.1)

  - name: bulkhead-tenants
    rules:
      - alert: BulkheadNoisyNeighbour
        expr: volume:bulkhead_load:share > 0.5 and on (resource, pool) volume:bulkhead_crowded:p99
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.volume }} takes {{ $value | humanizePercentage }} of the
            {{ $labels.resource }} load on {{ $labels.pool }}, and slows its neighbours
          description: >-
            Slowed:{{ range printf "volume:bulkhead_crowded:p99{resource=%q,pool=%q}"
            $labels.resource $labels.pool | query }} {{ .Labels.tenant }}/{{ .Labels.volume }}{{ end
            }}. Cap it, or give them a guarantee or more weight, with `bulkhead volume set`.
      - alert: BulkheadVolumeThrottled
        expr: volume:bulkhead_throttled:ratio5m > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: >-
            The {{ $labels.resource }} requests of {{ $labels.tenant }}/{{ $labels.volume }} spend
            {{ $value | humanizePercentage }} of their time held by QoS
          description: If that is not meant, raise its cap or its share with `bulkhead volume set`.
      - alert: BulkheadVolumeStopped
        expr: max by (tenant, volume) (bulkhead_realm_volume_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.volume }} is stopped
          description: >-
            `bulkhead volume show` gives the cause.
      - alert: BulkheadVolumeQuotaNearlyFull
        expr: >-
          max by (tenant, volume) (bulkhead_realm_volume_held_bytes /
          bulkhead_realm_volume_quota_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.volume }} holds {{ $value | humanizePercentage }} of its
            quota
          description: Delete files or snapshots, or raise it with `bulkhead volume set --quota`.
      - alert: BulkheadVolumeInodesNearlyFull
        expr: >-
          max by (tenant, volume) (bulkhead_realm_volume_inodes /
          bulkhead_realm_volume_quota_inodes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }}/{{ $labels.volume }} has {{ $value | humanizePercentage }} of the
            inodes that it may have
          description: Delete files, or raise the quota with `bulkhead volume set`.
      - alert: BulkheadTenantQuotaNearlyFull
        expr: >-
          max by (tenant) (bulkhead_realm_tenant_used_bytes / bulkhead_realm_tenant_quota_bytes) >
          0.9 or max by (tenant) (bulkhead_realm_tenant_inodes / bulkhead_realm_tenant_quota_inodes)
          > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.tenant }} uses {{ $value | humanizePercentage }} of its quota of bytes or
            inodes
          description: Raise it with `bulkhead tenant set`.
      - alert: BulkheadTenantNetworkNotReady
        expr: min by (tenant) (bulkhead_realm_network_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some host does not serve the network of {{ $labels.tenant }}
          description: >-
            `bulkhead network show` names the host and the cause.
      - alert: BulkheadClientLostMds
        expr: bulkhead_client_mds_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            The mount of {{ $labels.tenant }}/{{ $labels.volume }} on {{ $labels.instance }} cannot
            reach its MDS
          description: Programs wait meanwhile. Run `bulkhead doctor` on that host.
      - alert: BulkheadClientEvicted
        expr: increase(bulkhead_client_evictions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            The mount of {{ $labels.tenant }}/{{ $labels.volume }} on {{ $labels.instance }} was
            evicted
          description: Writes that it had buffered may be lost. Its log gives the cause.

  - name: bulkhead-storage
    rules:
      - alert: BulkheadStorageSetUnavailable
        expr: max by (storageset) (bulkhead_realm_storageset_state{state="unavailable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: StorageSet {{ $labels.storageset }} lacks more targets than it has parities
          description: >-
            Some data cannot be read. Bring back the nodes that `bulkhead status` shows as down.
      - alert: BulkheadStorageSetDegraded
        expr: max by (storageset) (bulkhead_realm_storageset_state{state="degraded"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: StorageSet {{ $labels.storageset }} is degraded
          description: >-
            `bulkhead status` shows what is down, and the rebuild.
      - alert: BulkheadRepairHindered
        expr: max by (storageset) (bulkhead_realm_storageset_repair_hindered) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something hinders the repair of StorageSet {{ $labels.storageset }}
          description: >-
            `bulkhead storageset show` gives the cause and the cure.
      - alert: BulkheadStorageSetNearlyFull
        expr: >-
          max by (storageset) (1 - bulkhead_realm_storageset_free_bytes /
          bulkhead_realm_storageset_capacity_bytes) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: StorageSet {{ $labels.storageset }} is {{ $value | humanizePercentage }} full
          description: Add nodes with `bulkhead storageset add`, or delete data.
      - alert: BulkheadDamagedShards
        expr: max by (storageset) (bulkhead_realm_storageset_damaged_shards) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            StorageSet {{ $labels.storageset }} has {{ $value }} shards that can be neither read nor
            decoded
          description: Bring back any node that is down. `bulkhead fsck` names the files.
      - alert: BulkheadNodeDown
        expr: >-
          max by (node) (bulkhead_realm_node_up) == 0 and on (node)
          bulkhead_realm_node_info{duty=~"active|draining"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is down
          description: Start its server, or see `bulkhead node replace`.
      - alert: BulkheadNodeClockSkew
        expr: abs(max by (node) (bulkhead_realm_node_clock_ahead_seconds)) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.node }} is {{ $value | humanizeDuration }} off
          description: Capabilities expire by that clock. Check NTP on the node and the MDS.
      - alert: BulkheadNodeLostMds
        expr: bulkhead_server_mds_silence_seconds > 30
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} does not hear from the MDS
          description: It serves with the maps that it has. Its log gives the cause.
      - alert: BulkheadNodeWithoutRdma
        expr: bulkhead_server_rdma_fallback == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has fallen back to TCP
          description: Its log gives the cause. Restart it once that is cured.
      - alert: BulkheadNodeRefusesConnections
        expr: increase(bulkhead_server_refused_connections_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has as many connections as it takes
          description: Spread the clients over more nodes.
      - alert: BulkheadTargetFailed
        expr: bulkhead_server_target_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Target {{ $labels.path }} of {{ $labels.instance }} has failed
          description: Check its drive and restart the server, or see `bulkhead target replace`.
      - alert: BulkheadTargetIoErrors
        expr: increase(bulkhead_server_target_io_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Target {{ $labels.path }} of {{ $labels.instance }} has had I/O errors
          description: Check its drive. `bulkhead target drain` moves its shards away.
      - alert: BulkheadTargetNearlyFull
        expr: >-
          1 - bulkhead_server_target_free_bytes / bulkhead_server_target_capacity_bytes > 0.9 and
          bulkhead_server_target_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Target {{ $labels.path }} of {{ $labels.instance }} is {{ $value | humanizePercentage }}
            full
          description: Add nodes with `bulkhead storageset add`, or delete data.
      - alert: BulkheadScrubOverdue
        expr: >-
          time() - (bulkhead_server_target_last_scrub_timestamp_seconds > 0) > ignoring (path)
          group_left () 2 * bulkhead_server_scrub_interval_seconds + 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            Target {{ $labels.path }} of {{ $labels.instance }} was last scrubbed {{ $value |
            humanizeDuration }} ago
          description: Raise scrub_bandwidth in its config.

  - name: bulkhead-metadata
    rules:
      - alert: BulkheadRealmNotServed
        expr: absent(bulkhead_realm_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No MDS answers for the realm
          description: >-
            The alerts on volumes, nodes and StorageSets are blind meanwhile. See `bulkhead mds
            list`.
      - alert: BulkheadRealmFault
        expr: max(bulkhead_realm_fault) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The realm cannot record changes, or soon will not
          description: >-
            `bulkhead status` gives the cause and the cure.
      - alert: BulkheadMdsDown
        expr: up{job="bulkhead-mds"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The MDS at {{ $labels.instance }} does not answer
          description: Start it, or see `bulkhead mds remove`.
      - alert: BulkheadMdsCutOff
        expr: min by (member) (bulkhead_mds_member_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Another MDS does not hear from {{ $labels.member }}
          description: Check that it runs, and the network between them.
      - alert: BulkheadMdsShortOfCopies
        expr: max(bulkhead_mds_short_families) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} families have too few copies in sync
          description: See `bulkhead mds list`.
      - alert: BulkheadMdsLostEtcd
        expr: bulkhead_mds_etcd_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The MDS at {{ $labels.instance }} cannot use etcd
          description: No failover is possible without it. `bulkhead mds show` gives the cause.
      - alert: BulkheadMdsDiskNearlyFull
        expr: 1 - bulkhead_mds_disk_free_bytes / bulkhead_mds_disk_capacity_bytes > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of the MDS at {{ $labels.instance }} is {{ $value | humanizePercentage }} full
          description: Make room before it refuses to let volumes grow.

  - name: bulkhead-monitoring
    rules:
      - alert: BulkheadServerNotScraped
        expr: up{job="bulkhead-server"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node at {{ $labels.instance }} gives no metrics
          description: If it runs, check its metrics_listen, and whether a drive hangs.
      - alert: BulkheadSeriesDropped
        expr: bulkhead_dropped_series > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.instance }} leaves {{ $value }} series off its page
          description: The page has reached its bound of 64 MiB, so some volumes go unwatched there.
      - alert: BulkheadOutOfDescriptors
        expr: process_open_fds{job=~"bulkhead-.*"} / process_max_fds > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors
          description: Raise its limit on open files.

# For `promtool test rules`. A series of "0+60x9" has ten samples a minute apart: 0, 60, 120...
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  # After 20 minutes big/ckpt bursts. Of the others, only small/infer is its victim: small/capped
  # waits for its own cap, small/slow was always slow, and far/away is on another StorageSet.
  - name: a noisy neighbour
    interval: 1m
    input_series:
      - series: 'bulkhead_realm_volume_info{tenant="big",volume="ckpt",storageset="fast"}'
        values: 1x35
      - {series: 'bulkhead_server_bytes_total{tenant="big",volume="ckpt"}', values: 0x20 6e9+6e9x14}
      - {series: 'bulkhead_server_operations_total{tenant="big",volume="ckpt"}', values: 0+600x35}
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="big",volume="ckpt",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="big",volume="ckpt",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="big",volume="ckpt",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_realm_volume_info{tenant="small",volume="infer",storageset="fast"}'
        values: 1x35
      - {series: 'bulkhead_server_bytes_total{tenant="small",volume="infer"}', values: 0+6e6x35}
      - series: 'bulkhead_server_operations_total{tenant="small",volume="infer"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="infer",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="infer",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="infer",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_realm_volume_info{tenant="small",volume="capped",storageset="fast"}'
        values: 1x35
      - {series: 'bulkhead_server_bytes_total{tenant="small",volume="capped"}', values: 0+6e6x35}
      - series: 'bulkhead_server_operations_total{tenant="small",volume="capped"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="capped",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="capped",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="capped",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_realm_volume_info{tenant="small",volume="slow",storageset="fast"}'
        values: 1x35
      - {series: 'bulkhead_server_bytes_total{tenant="small",volume="slow"}', values: 0+6e6x35}
      - {series: 'bulkhead_server_operations_total{tenant="small",volume="slow"}', values: 0+600x35}
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="slow",le="0.001"}'
        values: 0x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="slow",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="small",volume="slow",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_realm_volume_info{tenant="far",volume="away",storageset="other"}'
        values: 1x35
      - {series: 'bulkhead_server_bytes_total{tenant="far",volume="away"}', values: 0+6e6x35}
      - {series: 'bulkhead_server_operations_total{tenant="far",volume="away"}', values: 0+600x35}
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="far",volume="away",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="far",volume="away",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_server_request_duration_seconds_bucket{tenant="far",volume="away",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_server_throttled_seconds_total{tenant="small",volume="capped"}'
        values: 0+50x35
      - series: 'bulkhead_server_request_duration_seconds_sum{tenant="small",volume="capped"}'
        values: 0+60x35
    alert_rule_test:
      - {eval_time: 20m, alertname: BulkheadNoisyNeighbour, exp_alerts: []}
      - eval_time: 32m
        alertname: BulkheadNoisyNeighbour
        exp_alerts:
          - exp_labels:
              {severity: warning, tenant: big, volume: ckpt, resource: data, pool: fast}
            exp_annotations:
              summary: >-
                big/ckpt takes 98.74% of the data load on fast, and slows its neighbours
              description: >-
                Slowed: small/infer. Cap it, or give them a guarantee or more weight, with
                `bulkhead volume set`.
    promql_expr_test:
      - expr: count by (volume) (ALERTS{alertname="BulkheadVolumeThrottled", alertstate="firing"})
        eval_time: 33m
        exp_samples: [{labels: '{volume="capped"}', value: 1}]

  - name: a storm of metadata
    interval: 1m
    input_series:
      - series: 'bulkhead_mds_operations_total{tenant="big",volume="untar",instance="m1"}'
        values: 0x20 59400+59400x14
      - series: 'bulkhead_mds_operations_total{tenant="small",volume="home",instance="m1"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="+Inf"}'
        values: 0+600x35
    alert_rule_test:
      - {eval_time: 20m, alertname: BulkheadNoisyNeighbour, exp_alerts: []}
      - eval_time: 32m
        alertname: BulkheadNoisyNeighbour
        exp_alerts:
          - exp_labels:
              {severity: warning, tenant: big, volume: untar, resource: metadata, pool: m1}
            exp_annotations:
              summary: >-
                big/untar takes 99% of the metadata load on m1, and slows its neighbours
              description: >-
                Slowed: small/home. Cap it, or give them a guarantee or more weight, with
                `bulkhead volume set`.

  - name: a busy volume that slows nobody
    interval: 1m
    input_series:
      - series: 'bulkhead_mds_operations_total{tenant="big",volume="untar",instance="m1"}'
        values: 0x20 59400+59400x14
      - series: 'bulkhead_mds_operations_total{tenant="small",volume="home",instance="m1"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="big",volume="untar",le="0.001"}'
        values: 0+600x20 12000x14
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="big",volume="untar",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="big",volume="untar",le="+Inf"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="0.001"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="0.064"}'
        values: 0+600x35
      - series: 'bulkhead_mds_request_duration_seconds_bucket{tenant="small",volume="home",le="+Inf"}'
        values: 0+600x35
    alert_rule_test:
      - {eval_time: 32m, alertname: BulkheadNoisyNeighbour, exp_alerts: []}

  # All is well for 10 minutes, and then everything goes wrong.
  - name: every other alert
    interval: 1m
    input_series:
      - {series: 'bulkhead_realm_volume_stopped{tenant="a",volume="b"}', values: 0x10 1x69}
      - {series: 'bulkhead_realm_volume_held_bytes{tenant="a",volume="b"}', values: 89x10 91x69}
      - {series: 'bulkhead_realm_volume_quota_bytes{tenant="a",volume="b"}', values: 100x80}
      - {series: 'bulkhead_realm_volume_held_bytes{tenant="a",volume="unlimited"}', values: 1000x80}
      - {series: 'bulkhead_realm_volume_inodes{tenant="a",volume="b"}', values: 89x10 91x69}
      - {series: 'bulkhead_realm_volume_quota_inodes{tenant="a",volume="b"}', values: 100x80}
      - {series: 'bulkhead_realm_tenant_used_bytes{tenant="a"}', values: 89x10 91x69}
      - {series: 'bulkhead_realm_tenant_quota_bytes{tenant="a"}', values: 100x80}
      - {series: 'bulkhead_realm_tenant_inodes{tenant="c"}', values: 89x10 91x69}
      - {series: 'bulkhead_realm_tenant_quota_inodes{tenant="c"}', values: 100x80}
      - {series: 'bulkhead_realm_network_ready{tenant="a"}', values: 1x10 0x69}
      - {series: 'bulkhead_client_mds_up{tenant="a",volume="b"}', values: 1x10 0x69}
      - {series: 'bulkhead_client_evictions_total{tenant="a",volume="b"}', values: 0x10 1+1x69}
      - series: 'bulkhead_realm_storageset_state{storageset="s",state="unavailable"}'
        values: 0x10 1x69
      - series: 'bulkhead_realm_storageset_state{storageset="t",state="degraded"}'
        values: 0x10 1x69
      - {series: 'bulkhead_realm_storageset_repair_hindered{storageset="s"}', values: 0x10 1x69}
      - {series: 'bulkhead_realm_storageset_free_bytes{storageset="s"}', values: 16x10 14x69}
      - {series: 'bulkhead_realm_storageset_capacity_bytes{storageset="s"}', values: 100x80}
      - {series: 'bulkhead_realm_storageset_damaged_shards{storageset="s"}', values: 0x10 3x69}
      - {series: 'bulkhead_realm_node_up{node="n"}', values: 1x10 0x69}
      - {series: 'bulkhead_realm_node_info{node="n",duty="active"}', values: 1x80}
      - {series: 'bulkhead_realm_node_up{node="serviced"}', values: 0x80}
      - {series: 'bulkhead_realm_node_info{node="serviced",duty="maintenance"}', values: 1x80}
      - {series: 'bulkhead_realm_node_clock_ahead_seconds{node="n"}', values: 1x10 -6x69}
      - {series: 'bulkhead_server_mds_silence_seconds', values: 1x10 60x69}
      - {series: 'bulkhead_server_rdma_fallback', values: 0x10 1x69}
      - {series: 'bulkhead_server_refused_connections_total', values: 0x10 1+1x69}
      - {series: 'bulkhead_server_target_up{instance="n",path="/failed"}', values: 1x10 0x69}
      - series: 'bulkhead_server_target_free_bytes{instance="n",path="/failed"}'
        values: 50x10 0x69
      - series: 'bulkhead_server_target_capacity_bytes{instance="n",path="/failed"}'
        values: 100x80
      - {series: 'bulkhead_server_target_up{instance="n",path="/d"}', values: 1x80}
      - {series: 'bulkhead_server_target_free_bytes{instance="n",path="/d"}', values: 11x10 9x69}
      - {series: 'bulkhead_server_target_capacity_bytes{instance="n",path="/d"}', values: 100x80}
      - series: 'bulkhead_server_target_io_errors_total{instance="n",path="/d"}'
        values: 0x10 1+1x69
      - series: 'bulkhead_server_target_last_scrub_timestamp_seconds{instance="n",path="/d"}'
        values: 1x80
      - series: 'bulkhead_server_target_last_scrub_timestamp_seconds{instance="n",path="/failed"}'
        values: 0x80
      # The test's clock starts at 0, so only an interval below 0 can make a scrub a day late.
      - {series: 'bulkhead_server_scrub_interval_seconds{instance="n"}', values: 600x10 -43200x69}
      - {series: 'bulkhead_realm_up', values: 1x10 0x69}
      - {series: 'bulkhead_realm_fault', values: 0x10 1x69}
      - {series: 'up{job="bulkhead-mds"}', values: 1x10 0x69}
      - {series: 'up{job="bulkhead-server"}', values: 1x10 0x69}
      - {series: 'up{job="bulkhead-client"}', values: 0x80}
      - {series: 'bulkhead_mds_member_up{member="m"}', values: 1x10 0x69}
      - {series: 'bulkhead_mds_short_families', values: 0x10 2x69}
      - {series: 'bulkhead_mds_etcd_up', values: 1x10 0x69}
      - {series: 'bulkhead_mds_disk_free_bytes', values: 16x10 14x69}
      - {series: 'bulkhead_mds_disk_capacity_bytes', values: 100x80}
      - {series: 'bulkhead_dropped_series', values: 0x10 5x69}
      - {series: 'process_open_fds{job="bulkhead-mds"}', values: 89x10 91x69}
      - {series: 'process_max_fds{job="bulkhead-mds"}', values: 100x80}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="BulkheadVolumeStopped"}', value: 1}
          - {labels: '{alertname="BulkheadVolumeQuotaNearlyFull"}', value: 1}
          - {labels: '{alertname="BulkheadVolumeInodesNearlyFull"}', value: 1}
          - {labels: '{alertname="BulkheadTenantQuotaNearlyFull"}', value: 2}
          - {labels: '{alertname="BulkheadTenantNetworkNotReady"}', value: 1}
          - {labels: '{alertname="BulkheadClientLostMds"}', value: 1}
          - {labels: '{alertname="BulkheadClientEvicted"}', value: 1}
          - {labels: '{alertname="BulkheadStorageSetUnavailable"}', value: 1}
          - {labels: '{alertname="BulkheadStorageSetDegraded"}', value: 1}
          - {labels: '{alertname="BulkheadRepairHindered"}', value: 1}
          - {labels: '{alertname="BulkheadStorageSetNearlyFull"}', value: 1}
          - {labels: '{alertname="BulkheadDamagedShards"}', value: 1}
          - {labels: '{alertname="BulkheadNodeDown"}', value: 1}
          - {labels: '{alertname="BulkheadNodeClockSkew"}', value: 1}
          - {labels: '{alertname="BulkheadNodeLostMds"}', value: 1}
          - {labels: '{alertname="BulkheadNodeWithoutRdma"}', value: 1}
          - {labels: '{alertname="BulkheadNodeRefusesConnections"}', value: 1}
          - {labels: '{alertname="BulkheadTargetFailed"}', value: 1}
          - {labels: '{alertname="BulkheadTargetIoErrors"}', value: 1}
          - {labels: '{alertname="BulkheadTargetNearlyFull"}', value: 1}
          - {labels: '{alertname="BulkheadScrubOverdue"}', value: 1}
          - {labels: '{alertname="BulkheadRealmNotServed"}', value: 1}
          - {labels: '{alertname="BulkheadRealmFault"}', value: 1}
          - {labels: '{alertname="BulkheadMdsDown"}', value: 1}
          - {labels: '{alertname="BulkheadMdsCutOff"}', value: 1}
          - {labels: '{alertname="BulkheadMdsShortOfCopies"}', value: 1}
          - {labels: '{alertname="BulkheadMdsLostEtcd"}', value: 1}
          - {labels: '{alertname="BulkheadMdsDiskNearlyFull"}', value: 1}
          - {labels: '{alertname="BulkheadServerNotScraped"}', value: 1}
          - {labels: '{alertname="BulkheadSeriesDropped"}', value: 1}
          - {labels: '{alertname="BulkheadOutOfDescriptors"}', value: 1}

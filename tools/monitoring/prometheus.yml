# An example. Each target is a daemon's `metrics_listen`; docs/reference/monitoring.md has the rest.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

# The rules and the dashboard rely on these three names of jobs.
scrape_configs:
  - job_name: bulkhead-mds
    static_configs:
      - targets: [mds1.example:9701, mds2.example:9701, mds3.example:9701]

  - job_name: bulkhead-server
    static_configs:
      - targets: [node1.example:9702, node2.example:9702, node3.example:9702]

  # Mounts come and go, so whatever starts them lists them in files, which Prometheus watches.
  # A `job` label in a file wins, so the metrics.json of `bulkhead local up` can go here whole.
  - job_name: bulkhead-client
    file_sd_configs:
      - files: [targets/*.json]

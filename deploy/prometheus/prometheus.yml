global:
  scrape_interval: 15s
  evaluation_interval: 15s
  external_labels:
    # Where an alert's link leads: the console's address as your browser sees it.
    metamesh_console: http://localhost:8420

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: metamesh
    # Compose's DNS gives one address for each replica, so scaled workers are all scraped.
    dns_sd_configs:
      - names: [assessor, scorer, critic, judge, watchdog, recovery, selfmodel, gateway]
        type: A
        port: 8420
        refresh_interval: 15s

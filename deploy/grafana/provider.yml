apiVersion: 1
providers:
  - name: metamesh
    type: file
    options:
      path: /etc/grafana/dashboards

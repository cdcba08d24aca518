# For "promtool test rules".
rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a switch that is down, and only a switch
    interval: 1m
    input_series:
      - {series: 'up{job="hosts",instance="stopped"}', values: 1x4 0x60}
      - {series: 'dpdkswitchd_build_info{job="hosts",instance="stopped",version="1"}', values: 1x4 stale}
      - {series: 'up{job="hosts",instance="running"}', values: 1x65}
      - {series: 'dpdkswitchd_build_info{job="hosts",instance="running",version="1"}', values: 1x65}
      - {series: 'up{job="hosts",instance="no-switch"}', values: 0x65}
      - {series: 'up{job="dpdkswitchd",instance="never-started"}', values: 0x65}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 60m
        exp_samples:
          - {labels: '{instance="stopped"}', value: 1}
          - {labels: '{instance="never-started"}', value: 1}
  - name: table misses are losses, and drop rules are not
    interval: 1m
    input_series:
      - {series: 'dpdkswitchd_dropped_packets_total{reason="rule"}', values: 0+600x30}
      - {series: 'dpdkswitchd_dropped_packets_total{reason="table_miss"}', values: 0+600x30}
    promql_expr_test:
      - expr: count by (reason) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{reason="table_miss"}', value: 1}

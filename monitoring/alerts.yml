# Prometheus alert rules. Add this file to rule_files.
groups:
  - name: dpdkswitchd
    rules:
      # A target is a switch if it was one in the last 30 days, or if its job's name says so.
      - alert: SwitchDown
        expr: up{job=~".*dpdkswitchd.*"} == 0 or (up == 0 and on (job, instance) last_over_time(dpdkswitchd_build_info[30d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The switch does not answer, so no other alert can fire. "systemctl status dpdkswitchd" says whether it runs.
      - alert: SwitchForwarderDown
        expr: dpdkswitchd_forwarder_up == 0 and dpdkswitchd_megaflow_limit > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: >-
            The forwarder does not answer, so no packets move. The switch's log says why.
      - alert: SwitchInterfaceFailed
        expr: dpdkswitchd_interface_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.interface }} cannot be opened. "dpdkswitchd show" gives the cause and the remedy.
      - alert: SwitchNICLinkDown
        expr: dpdkswitchd_interface_link_up == 0 and ignoring (type) dpdkswitchd_interface_failed{type="dpdk"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.interface }} has no link.
      - alert: SwitchNICFault
        expr: increase(dpdkswitchd_interface_faults_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            The device of {{ $labels.interface }} has stopped, or was reset or removed. "dpdkswitchd doctor" gives the cause.
      - alert: SwitchPMDSaturated
        expr: rate(dpdkswitchd_pmd_busy_seconds_total[5m]) > 0.95 and on (instance) sum by (instance) (rate(dpdkswitchd_interface_missed_packets_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The PMD on core {{ $labels.core }} has no time to spare, and devices lose packets. Add cores to pmd-cpu-mask.
      - alert: SwitchPMDStalls
        expr: dpdkswitchd_pmd_longest_poll_gap_seconds > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The PMD on core {{ $labels.core }} keeps being stalled. Isolate that core from other work.
      - alert: SwitchPacketsLost
        expr: rate(dpdkswitchd_dropped_packets_total{reason!~"rule|fragment|meter|.*_policer|no_port"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Packets are dropped for {{ $labels.reason }}, which no rule asked for. "dpdkswitchd top" shows where.
      - alert: SwitchSlowMisses
        expr: histogram_quantile(0.99, sum without (core) (rate(dpdkswitchd_pmd_miss_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            New flows wait long for the slow path. Give the control process a core of its own.
      - alert: SwitchMegaflowsNearLimit
        expr: dpdkswitchd_megaflows / dpdkswitchd_megaflow_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The megaflow cache is nearly full. Raise other_config:flow-limit.
      - alert: SwitchConntrackNearLimit
        expr: dpdkswitchd_conntrack_connections / dpdkswitchd_conntrack_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The connection table is nearly full. Raise its limit with dpctl/ct-set-maxconns.
      - alert: SwitchBuffersNearlyGone
        expr: dpdkswitchd_mempool_used_buffers / dpdkswitchd_mempool_buffers > 0.98
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has almost no free buffers.
      - alert: SwitchNoController
        expr: max without (target) (dpdkswitchd_controller_connected{target!~"p.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Bridge {{ $labels.bridge }} reaches none of its controllers.

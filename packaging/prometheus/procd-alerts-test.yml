# For promtool test rules. Each alert fires for the node that is ill, and not for the one that is well.
rule_files: [procd-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: node_textfile_mtime_seconds{instance="ill", file="procd.prom"}
        values: 0x60
      - series: node_textfile_mtime_seconds{instance="well", file="procd.prom"}
        values: 0+60x60
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcdMetricsAreOld
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical, file: procd.prom}
            exp_annotations:
              summary: procd on ill has not answered for five minutes.
  - interval: 1m
    input_series:
      - series: procd_restarts_total{instance="ill"}
        values: 0+1x60
      - series: procd_restarts_total{instance="well"}
        values: 0x40 1x20
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcdKeepsRestarting
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: procd on ill keeps crashing or hanging. Its log says why.
  - interval: 1m
    input_series:
      - series: procd_feature_info{instance="ill", feature="history", state="failing"}
        values: 1x60
      - series: procd_feature_info{instance="well", feature="history", state="failing"}
        values: _x55 1x5
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcdFeatureIsFailing
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, feature: history, state: failing}
            exp_annotations:
              summary: The feature history is failing on ill. Run procctl doctor.
  - interval: 1m
    input_series:
      - series: procd_events_lost_total{instance="ill"}
        values: 0x50 7x10
      - series: procd_events_lost_total{instance="well"}
        values: 7x60
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcdLosesEvents
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: The kernel on ill has dropped process events. Raise event_buffer.
  - interval: 1m
    input_series:
      - series: procd_adapter_queue_age_seconds{instance="ill"}
        values: 0+60x60
      - series: procd_adapter_queue_age_seconds{instance="well"}
        values: 2x60
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcdQueueIsStalled
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations:
              summary: HTCondor's orders on ill are not being carried out.
  - interval: 1m
    input_series:
      - series: procd_lingering_families{instance="ill"}
        values: 1x60
      - series: procd_lingering_families{instance="well"}
        values: 0x55 1x5
    alert_rule_test:
      - eval_time: 1h
        alertname: ProcessesOutliveAKill
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Killed processes on ill do not die. Run procctl tree.
  - interval: 1m
    input_series:
      - series: procd_node_blocked_jobs{instance="ill"}
        values: 3x60
      - series: procd_node_blocked_jobs{instance="well"}
        values: 0x55 3x5
    alert_rule_test:
      - eval_time: 1h
        alertname: JobsAreBlocked
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Jobs on ill hang in state D. Run procctl jobs --flag blocked.
  - interval: 1m
    input_series:
      - series: procd_node_idle_jobs{instance="ill"}
        values: 9x60
      - series: procd_node_jobs{instance="ill"}
        values: 10x60
      - series: procd_node_idle_jobs{instance="well"}
        values: 2x60
      - series: procd_node_jobs{instance="well"}
        values: 10x60
    alert_rule_test:
      - eval_time: 1h
        alertname: MostJobsAreIdle
        exp_alerts:
          - exp_labels: {instance: ill, severity: info}
            exp_annotations:
              summary: Over half of the jobs on ill are idle. Run procctl jobs --by user.

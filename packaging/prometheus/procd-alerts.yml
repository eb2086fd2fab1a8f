# Alert rules for Prometheus. They need no more than procctl metrics --detail totals.
groups:
  - name: procd
    rules:
      - alert: ProcdMetricsAreOld
        expr: time() - node_textfile_mtime_seconds{file=~".*procd.prom"} > 300
        labels: {severity: critical}
        annotations:
          summary: procd on {{ $labels.instance }} has not answered for five minutes.
      - alert: ProcdKeepsRestarting
        expr: increase(procd_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: procd on {{ $labels.instance }} keeps crashing or hanging. Its log says why.
      - alert: ProcdFeatureIsFailing
        expr: procd_feature_info{state="failing"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The feature {{ $labels.feature }} is failing on {{ $labels.instance }}. Run procctl doctor.
      - alert: ProcdLosesEvents
        expr: increase(procd_events_lost_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The kernel on {{ $labels.instance }} has dropped process events. Raise event_buffer.
      - alert: ProcdQueueIsStalled
        expr: procd_adapter_queue_age_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: HTCondor's orders on {{ $labels.instance }} are not being carried out.
      - alert: ProcessesOutliveAKill
        expr: procd_lingering_families > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Killed processes on {{ $labels.instance }} do not die. Run procctl tree.
      - alert: JobsAreBlocked
        expr: procd_node_blocked_jobs > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.instance }} hang in state D. Run procctl jobs --flag blocked.
      - alert: MostJobsAreIdle
        expr: procd_node_idle_jobs > procd_node_jobs / 2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Over half of the jobs on {{ $labels.instance }} are idle. Run procctl jobs --by user.

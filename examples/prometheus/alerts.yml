# Every node reports the same figures, so each rule takes the maximum over them.
groups:
  - name: filebell
    rules:
      - alert: FilebellDown
        expr: absent(up{job="filebell"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No filebell node answers, so nothing is scanned and no alert of its own is sent.

      - alert: FilebellSourceFailing
        expr: max by (listener) (filebell_listener_failing and filebell_listener_running == 1) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The scans of {{ $labels.listener }} are failing; `filebell status` says why."

      # Raise the limit for a listener that scans less often.
      - alert: FilebellScansStale
        expr: >
          time() - max by (listener) (filebell_last_good_scan_timestamp_seconds) > 3600
          and max by (listener) (filebell_listener_running) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.listener }} has not completed a scan for an hour."

      - alert: FilebellBacklogOld
        expr: >
          max by (flow) (filebell_backlog_age_seconds) > 1800
          unless max by (flow) (filebell_flow_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job of {{ $labels.flow }} has been ready for over half an hour."

      - alert: FilebellJobsFailing
        expr: max by (flow) (increase(filebell_job_outcomes_total{status="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.flow }} have failed; see `filebell jobs --status failed`."

      - alert: FilebellDeliveryOverdue
        expr: max by (about, kind) (filebell_alerts_open{kind=~"missing|incomplete|stuck"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.about }} has a {{ $labels.kind }} alert; see `filebell alerts`."

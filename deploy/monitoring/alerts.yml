# One deployment is one job in one namespace. Every worker exports the fleet-wide values, hence max.
groups:
  - name: tailrace
    rules:
      - alert: TailraceLagging
        expr: max by (namespace, job, projection) (tailrace_lag_seconds) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.projection }} is over five minutes behind"
          runbook_url: docs/runbook.md#tailracelagging

      - alert: TailraceNearingTrim
        expr: max by (namespace, job, projection) (tailrace_lag_seconds) > 12 * 3600
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.projection }} is over 12 hours behind, and the stream keeps records for 24"
          runbook_url: docs/runbook.md#tailracenearingtrim

      - alert: TailraceStalled
        expr: |
          max by (namespace, job, projection, table, shard) (tailrace_lag_seconds{shard!=""}) > 600
          unless on (namespace, job, projection, table, shard) changes(tailrace_checkpoint_position[10m]) > 0
          unless on (namespace, job, projection)
            (min_over_time(tailrace_fan_outs[10m]) > 0 and increase(tailrace_fan_out_entries_total[10m]) > 0)
          unless on (namespace, job, projection) tailrace_paused == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.projection }} is behind on {{ $labels.shard }} of {{ $labels.table }}, and its checkpoint stands still"
          runbook_url: docs/runbook.md#tailracestalled

      - alert: TailraceShardUnowned
        expr: |
          max by (namespace, job, projection) (tailrace_shards_unowned) > 0
          unless on (namespace, job, projection) (tailrace_paused == 1 or tailrace_rebuilding == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.projection }} has a shard that no worker reads"
          runbook_url: docs/runbook.md#tailraceshardunowned

      # With no worker left, no other alert can fire.
      - alert: TailraceNoWorkers
        expr: |
          max by (namespace, job) (max_over_time(tailrace_paused[2d]))
          unless on (namespace, job) tailrace_paused
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No worker of {{ $labels.job }} reports"
          runbook_url: docs/runbook.md#tailracenoworkers

      - alert: TailracePaused
        expr: max by (namespace, job, projection) (tailrace_paused) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.projection }} is paused until someone acts"
          runbook_url: docs/runbook.md#tailracepaused

      - alert: TailraceDeadLetters
        expr: max by (namespace, job, projection) (tailrace_dead_letters) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Dead letters in {{ $labels.projection }}: {{ $value }}"
          runbook_url: docs/runbook.md#tailracedeadletters

      # A view does not pause over bad rows, however many there are.
      - alert: TailraceDeadLetterFlood
        expr: max by (namespace, job, projection) (tailrace_dead_letters) >= 100
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A flood of dead letters in {{ $labels.projection }}: {{ $value }}"
          runbook_url: docs/runbook.md#tailracedeadletterflood

      - alert: TailraceDrift
        expr: max by (namespace, job, projection) (tailrace_verify_drift_rows) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Rows of {{ $labels.projection }} that differed at the last verify: {{ $value }}"
          runbook_url: docs/runbook.md#tailracedrift

      # For a daily verify. The wait gives a new projection time for its first one.
      - alert: TailraceUnverified
        expr: |
          time() - max by (namespace, job, projection) (tailrace_verify_timestamp_seconds) > 25 * 3600
          and on (namespace, job, projection) tailrace_verifiable == 1
        for: 25h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.projection }} has not been verified lately, so drift would go unseen"
          runbook_url: docs/runbook.md#tailraceunverified

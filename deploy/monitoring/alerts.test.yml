# promtool test rules deploy/monitoring/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet, idle or busy, raises nothing
    interval: 1m
    input_series:
      - {series: 'tailrace_lag_seconds{job="j", projection="p", shard="idle"}', values: 0x60}
      - {series: 'tailrace_checkpoint_position{job="j", projection="p", shard="idle"}', values: 7x60}
      - {series: 'tailrace_lag_seconds{job="j", projection="p", shard="burst"}', values: 1x10 400x8 1x40}
      - {series: 'tailrace_paused{job="j", projection="p"}', values: 0x10 1x3 0x45}
      - {series: 'tailrace_shards_unowned{job="j", projection="p"}', values: 0x10 1x3 0x45}
      - {series: 'tailrace_dead_letters{job="j", projection="p"}', values: 0x60}
      - {series: 'tailrace_verify_drift_rows{job="j", projection="p"}', values: 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: lag warns, and after 12 hours is critical; a checkpoint that moves is no stall
    interval: 1m
    input_series:
      - {series: 'tailrace_lag_seconds{job="j", projection="p", shard="s"}', values: 700x29 44000x10}
      - {series: 'tailrace_checkpoint_position{job="j", projection="p", shard="s"}', values: 0+100x40}
    alert_rule_test:
      - {alertname: TailraceLagging, eval_time: 9m}
      - alertname: TailraceLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: warning}
            exp_annotations:
              summary: p is over five minutes behind
              runbook_url: docs/runbook.md#tailracelagging
      - {alertname: TailraceNearingTrim, eval_time: 29m}
      - alertname: TailraceNearingTrim
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: critical}
            exp_annotations:
              summary: p is over 12 hours behind, and the stream keeps records for 24
              runbook_url: docs/runbook.md#tailracenearingtrim
      - {alertname: TailraceStalled, eval_time: 36m}

  - name: a long fan-out is no stall for as long as it moves
    interval: 1m
    input_series:
      - {series: 'tailrace_lag_seconds{job="j", projection="p", table="t", shard="s"}', values: 0+60x45}
      - {series: 'tailrace_checkpoint_position{job="j", projection="p", table="t", shard="s"}', values: 5x45}
      - {series: 'tailrace_fan_outs{job="j", projection="p"}', values: 1x45}
      - {series: 'tailrace_fan_out_entries_total{job="j", projection="p"}', values: 0+100x25 2500x20}
    alert_rule_test:
      - {alertname: TailraceStalled, eval_time: 25m}
      - alertname: TailraceStalled
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: j, projection: p, table: t, shard: s, severity: critical}
            exp_annotations:
              summary: p is behind on s of t, and its checkpoint stands still
              runbook_url: docs/runbook.md#tailracestalled

  - name: a checkpoint that stands still is a stall, unless the projection is paused
    interval: 1m
    input_series:
      - {series: 'tailrace_lag_seconds{job="j", projection="p", table="t", shard="s"}', values: 0+60x30}
      - {series: 'tailrace_checkpoint_position{job="j", projection="p", table="t", shard="s"}', values: 5x30}
      - {series: 'tailrace_checkpoint_position{job="j", projection="p", table="u", shard="s"}', values: 0+9x30}
      - {series: 'tailrace_lag_seconds{job="j", projection="q", shard="s"}', values: 0+60x30}
      - {series: 'tailrace_shards_unowned{job="j", projection="q"}', values: 1x30}
      - {series: 'tailrace_paused{job="j", projection="q"}', values: 1x30}
    alert_rule_test:
      - {alertname: TailraceStalled, eval_time: 12m}
      - alertname: TailraceStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: j, projection: p, table: t, shard: s, severity: critical}
            exp_annotations:
              summary: p is behind on s of t, and its checkpoint stands still
              runbook_url: docs/runbook.md#tailracestalled
      - {alertname: TailraceShardUnowned, eval_time: 17m}
      - alertname: TailracePaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, projection: q, severity: critical}
            exp_annotations:
              summary: q is paused until someone acts
              runbook_url: docs/runbook.md#tailracepaused

  - name: a shard with no owner is critical, but not during a rebuild
    interval: 1m
    input_series:
      - {series: 'tailrace_shards_unowned{job="j", projection="p"}', values: 1x10}
      - {series: 'tailrace_shards_unowned{job="j", projection="q"}', values: 1x10}
      - {series: 'tailrace_rebuilding{job="j", projection="q"}', values: 1x10}
    alert_rule_test:
      - alertname: TailraceShardUnowned
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: critical}
            exp_annotations:
              summary: p has a shard that no worker reads
              runbook_url: docs/runbook.md#tailraceshardunowned

  - name: only the loss of the last worker is an alert
    interval: 1m
    input_series:
      - {series: 'tailrace_paused{job="j", instance="a", projection="p"}', values: 0x5 stale}
      - {series: 'tailrace_paused{job="j", instance="b", projection="p"}', values: 0x20 stale}
      - {series: 'tailrace_paused{job="other", instance="c", projection="p"}', values: 0x40}
    alert_rule_test:
      - {alertname: TailraceNoWorkers, eval_time: 20m}
      - alertname: TailraceNoWorkers
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: No worker of j reports
              runbook_url: docs/runbook.md#tailracenoworkers

  - name: dead letters and drift are counted once, however many workers report them
    interval: 1m
    input_series:
      - {series: 'tailrace_dead_letters{job="j", instance="a", projection="p"}', values: 3x10}
      - {series: 'tailrace_dead_letters{job="j", instance="b", projection="p"}', values: 3x10}
      - {series: 'tailrace_verify_drift_rows{job="j", instance="a", projection="p"}', values: 2x10}
      - {series: 'tailrace_verify_drift_rows{job="j", instance="b", projection="p"}', values: 2x10}
    alert_rule_test:
      - alertname: TailraceDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: warning}
            exp_annotations:
              summary: "Dead letters in p: 3"
              runbook_url: docs/runbook.md#tailracedeadletters
      - alertname: TailraceDrift
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: warning}
            exp_annotations:
              summary: "Rows of p that differed at the last verify: 2"
              runbook_url: docs/runbook.md#tailracedrift

  - name: a hundred dead letters are a flood, however many workers report them
    interval: 1m
    input_series:
      - {series: 'tailrace_dead_letters{job="j", instance="a", projection="p"}', values: 0x2 150x10 0x5}
      - {series: 'tailrace_dead_letters{job="j", instance="a", projection="q"}', values: 99x20}
      - {series: 'tailrace_dead_letters{job="j", instance="b", projection="q"}', values: 99x20}
    alert_rule_test:
      - alertname: TailraceDeadLetterFlood
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: j, projection: p, severity: critical}
            exp_annotations:
              summary: "A flood of dead letters in p: 150"
              runbook_url: docs/runbook.md#tailracedeadletterflood
      - {alertname: TailraceDeadLetterFlood, eval_time: 15m}

  # The tests' clock starts at 0, which is also the metric's "never".
  - name: verify must have run lately, for each projection that it can cover
    interval: 4m
    input_series:
      - {series: 'tailrace_verify_timestamp_seconds{job="j", projection="never"}', values: 0x1200}
      - {series: 'tailrace_verifiable{job="j", projection="never"}', values: 1x1200}
      - {series: 'tailrace_verify_timestamp_seconds{job="j", projection="died"}', values: 0x359 86400x840}
      - {series: 'tailrace_verifiable{job="j", projection="died"}', values: 1x1200}
      - series: 'tailrace_verify_timestamp_seconds{job="j", projection="daily"}'
        values: 0x359 86400x359 172800x359 259200x120
      - {series: 'tailrace_verifiable{job="j", projection="daily"}', values: 1x1200}
      - {series: 'tailrace_verify_timestamp_seconds{job="j", projection="function"}', values: 0x1200}
      - {series: 'tailrace_verifiable{job="j", projection="function"}', values: 0x1200}
    alert_rule_test:
      - {alertname: TailraceUnverified, eval_time: 49h}
      - alertname: TailraceUnverified
        eval_time: 51h
        exp_alerts:
          - &never
            exp_labels: {job: j, projection: never, severity: warning}
            exp_annotations:
              summary: never has not been verified lately, so drift would go unseen
              runbook_url: docs/runbook.md#tailraceunverified
      - alertname: TailraceUnverified
        eval_time: 75h
        exp_alerts:
          - *never
          - exp_labels: {job: j, projection: died, severity: warning}
            exp_annotations:
              summary: died has not been verified lately, so drift would go unseen
              runbook_url: docs/runbook.md#tailraceunverified

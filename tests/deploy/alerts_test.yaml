# For `promtool test rules`. Each alert has a moment when it is quiet, and one when it fires.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'hlofarm_slots', values: 0x10 stale}
    alert_rule_test:
      - {alertname: HlofarmCoordinatorDown, eval_time: 14m}
      - alertname: HlofarmCoordinatorDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator is being scraped.
              runbook: docs/operators/runbook.md#hlofarmcoordinatordown
  - interval: 1m
    input_series:
      - {series: 'hlofarm_pool_jobs{pool="sm_90", state="queued"}', values: 4x30}
      - {series: 'hlofarm_pool_slots{pool="sm_90"}', values: 1x10 0x20}
      - {series: 'hlofarm_pool_jobs{pool="sm_80", state="queued"}', values: 0x30}
      - {series: 'hlofarm_pool_slots{pool="sm_80"}', values: 0x30}
    alert_rule_test:
      - {alertname: HlofarmNoWorkerForPool, eval_time: 18m}
      - alertname: HlofarmNoWorkerForPool
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, pool: sm_90, state: queued}
            exp_annotations:
              summary: Jobs wait for a pool that has no worker.
              runbook: docs/operators/runbook.md#hlofarmnoworkerforpool
  - interval: 1m
    input_series:
      - {series: 'hlofarm_queue_wait_seconds_bucket{pool="any", le="300"}', values: 0+10x20 200x40}
      - {series: 'hlofarm_queue_wait_seconds_bucket{pool="any", le="1800"}', values: 0+10x60}
      - {series: 'hlofarm_queue_wait_seconds_bucket{pool="any", le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: HlofarmQueueIsSlow, eval_time: 25m}
      - alertname: HlofarmQueueIsSlow
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, pool: any}
            exp_annotations:
              summary: A tenth of the jobs wait over five minutes for a slot.
              runbook: docs/operators/runbook.md#hlofarmqueueisslow
  - interval: 1m
    input_series:
      - {series: 'hlofarm_workers_lost_total', values: 0x10 1x10 2+1x10}
    alert_rule_test:
      - {alertname: HlofarmWorkersAreLost, eval_time: 20m}
      - alertname: HlofarmWorkersAreLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Workers keep vanishing.
              runbook: docs/operators/runbook.md#hlofarmworkersarelost
  - interval: 1m
    input_series:
      - {series: 'hlofarm_workers_set_aside_total', values: 3x10 4x10}
    alert_rule_test:
      - {alertname: HlofarmWorkerSetAside, eval_time: 10m}
      - alertname: HlofarmWorkerSetAside
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A worker fails jobs that others can do.
              runbook: docs/operators/runbook.md#hlofarmworkersetaside
  - interval: 1m
    input_series:
      - {series: 'hlofarm_candidates_rejected_total{backend="llvm", reason="wrong"}', values: 0x10 1x10}
      - {series: 'hlofarm_candidates_rejected_total{backend="llvm", reason="memory"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: HlofarmWrongCandidate, eval_time: 10m}
      - alertname: HlofarmWrongCandidate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, backend: llvm, reason: wrong}
            exp_annotations:
              summary: A candidate computed a wrong result or wrote outside its buffers.
              runbook: docs/operators/runbook.md#hlofarmwrongcandidate
  - interval: 1m
    input_series:
      - {series: 'hlofarm_store_errors_total', values: 0+20x5 100x20}
    alert_rule_test:
      - {alertname: HlofarmStoreCannotWrite, eval_time: 15m}
      - alertname: HlofarmStoreCannotWrite
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Writes to the store fail.
              runbook: docs/operators/runbook.md#hlofarmstorecannotwrite
  - interval: 1m
    input_series:
      - {series: 'hlofarm_store_lost_reads_total', values: 0x10 2x10}
    alert_rule_test:
      - {alertname: HlofarmStoreIsDamaged, eval_time: 10m}
      - alertname: HlofarmStoreIsDamaged
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Blobs in the store are damaged or missing.
              runbook: docs/operators/runbook.md#hlofarmstoreisdamaged
  - interval: 1m
    input_series:
      - {series: 'hlofarm_store_bytes', values: 101x5 80x5 120x30}
      - {series: 'hlofarm_store_limit_bytes', values: 100x40}
    alert_rule_test:
      - {alertname: HlofarmStoreIsOverLimit, eval_time: 20m}
      - alertname: HlofarmStoreIsOverLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Batches pin more than the limit of the store.
              runbook: docs/operators/runbook.md#hlofarmstoreisoverlimit
  - interval: 1m
    input_series:
      - {series: 'hlofarm_batches_turned_away_total', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: HlofarmBatchesTurnedAway, eval_time: 10m}
      - alertname: HlofarmBatchesTurnedAway
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Submissions are told to retry later.
              runbook: docs/operators/runbook.md#hlofarmbatchesturnedaway
  - interval: 1m
    input_series:
      - {series: 'hlofarm_refused_keys_total', values: 0 1x29 1+1x30}
      - {series: 'hlofarm_refused_messages_total', values: 0x60}
    alert_rule_test:
      - {alertname: HlofarmPeersRefused, eval_time: 18m}
      - alertname: HlofarmPeersRefused
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Peers keep coming with a wrong key or version.
              runbook: docs/operators/runbook.md#hlofarmpeersrefused

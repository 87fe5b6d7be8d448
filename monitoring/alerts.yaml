groups:
  - name: hlofarm
    rules:
      - alert: HlofarmCoordinatorDown
        expr: absent(hlofarm_slots)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No coordinator is being scraped.
          runbook: docs/operators/runbook.md#hlofarmcoordinatordown
      - alert: HlofarmNoWorkerForPool
        expr: hlofarm_pool_jobs{state="queued"} > 0 and ignoring (state) hlofarm_pool_slots == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait for a pool that has no worker.
          runbook: docs/operators/runbook.md#hlofarmnoworkerforpool
      - alert: HlofarmQueueIsSlow
        expr: histogram_quantile(0.9, rate(hlofarm_queue_wait_seconds_bucket[15m])) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the jobs wait over five minutes for a slot.
          runbook: docs/operators/runbook.md#hlofarmqueueisslow
      - alert: HlofarmWorkersAreLost
        expr: increase(hlofarm_workers_lost_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Workers keep vanishing.
          runbook: docs/operators/runbook.md#hlofarmworkersarelost
      - alert: HlofarmWorkerSetAside
        expr: increase(hlofarm_workers_set_aside_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker fails jobs that others can do.
          runbook: docs/operators/runbook.md#hlofarmworkersetaside
      - alert: HlofarmWrongCandidate
        expr: increase(hlofarm_candidates_rejected_total{reason=~"wrong|trespass"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A candidate computed a wrong result or wrote outside its buffers.
          runbook: docs/operators/runbook.md#hlofarmwrongcandidate
      - alert: HlofarmStoreCannotWrite
        expr: increase(hlofarm_store_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Writes to the store fail.
          runbook: docs/operators/runbook.md#hlofarmstorecannotwrite
      - alert: HlofarmStoreIsDamaged
        expr: increase(hlofarm_store_lost_reads_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Blobs in the store are damaged or missing.
          runbook: docs/operators/runbook.md#hlofarmstoreisdamaged
      - alert: HlofarmStoreIsOverLimit
        expr: hlofarm_store_bytes > hlofarm_store_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Batches pin more than the limit of the store.
          runbook: docs/operators/runbook.md#hlofarmstoreisoverlimit
      - alert: HlofarmBatchesTurnedAway
        expr: increase(hlofarm_batches_turned_away_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Submissions are told to retry later.
          runbook: docs/operators/runbook.md#hlofarmbatchesturnedaway
      - alert: HlofarmPeersRefused
        expr: increase(hlofarm_refused_keys_total[10m]) + increase(hlofarm_refused_messages_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Peers keep coming with a wrong key or version.
          runbook: docs/operators/runbook.md#hlofarmpeersrefused

# The first measure job starts a worker, and the last worker stops after five minutes without one.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-h100
spec:
  scaleTargetRef: {name: worker-h100}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 15
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(hlofarm_pool_jobs{namespace="hlofarm", pool="sm_90"})
        threshold: "32"
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker-a100
spec:
  scaleTargetRef: {name: worker-a100}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 15
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(hlofarm_pool_jobs{namespace="hlofarm", pool="sm_80"})
        threshold: "32"
        ignoreNullValues: "false"

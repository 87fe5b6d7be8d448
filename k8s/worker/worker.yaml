apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # `replicas` is left to `kubectl scale` or an autoscaler. Old workers cannot work beside new ones, so all go at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 135 # This must be more than HLOFARM_GRACE.
      containers:
        - name: worker
          image: hlofarm
          args: [worker]
          env:
            - {name: HLOFARM_COORDINATOR, value: "tcp://coordinator:7070"}
            - {name: HLOFARM_KEYS, value: /keys}
            - {name: HLOFARM_CACHE, value: /var/cache/hlofarm}
            - {name: HLOFARM_CACHE_LIMIT, value: 4G}
            # This is well below the pod's limit, at which the kernel would end every job and the worker too.
            - {name: HLOFARM_JOB_MEMORY, value: 5G}
            - {name: HLOFARM_GRACE, value: "120"}
            - {name: HLOFARM_METRICS, value: "0.0.0.0:9470"}
            - {name: HLOFARM_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 9470}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          # With equal and whole numbers, the kubelet's static policy gives the pod cores of its own to measure on.
          resources:
            requests: {cpu: "4", memory: 12Gi}
            limits: {cpu: "4", memory: 12Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hlofarm}
            - {name: tmp, mountPath: /tmp} # For Triton's assembler, and the caches of NVIDIA's libraries.
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 6Gi}
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
        - name: keys
          secret: {secretName: worker-keys, defaultMode: 288} # 0440
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: worker}

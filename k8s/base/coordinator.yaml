apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  replicas: 1
  serviceName: coordinator
  selector:
    matchLabels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: coordinator}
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
      containers:
        - name: coordinator
          image: hlofarm
          args: [coordinator]
          env:
            - {name: HLOFARM_STORE, value: /var/lib/hlofarm/store}
            - {name: HLOFARM_STORE_LIMIT, value: 32G} # Keep this to at most half of the volume.
            - {name: HLOFARM_LISTEN, value: "tcp://*:7070"}
            - {name: HLOFARM_KEYS, value: /keys}
            - {name: HLOFARM_METRICS, value: "0.0.0.0:9470"}
            - {name: HLOFARM_LOG_FORMAT, value: json}
          ports:
            - {name: farm, containerPort: 7070}
            - {name: metrics, containerPort: 9470}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/hlofarm}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: coordinator-keys, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: coordinator}
  ports:
    - {name: farm, port: 7070, targetPort: farm}
---
# The coordinator loses nothing when it is evicted, so it never blocks a node's drain.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: coordinator}

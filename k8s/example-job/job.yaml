apiVersion: batch/v1
kind: Job
metadata:
  name: example-batch
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/name: hlofarm, app.kubernetes.io/component: client}
    spec:
      restartPolicy: Never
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
        - name: client
          image: hlofarm
          command: [tini, -sg, --, sh, -ec] # With -g, a signal reaches the commands of the script too.
          args:
            - |
              id=$(hlofarm submit /batch/batch.yaml)
              hlofarm wait "$id"
              hlofarm fetch "$id" -o /artifacts
          env:
            - {name: HLOFARM_COORDINATOR, value: "tcp://coordinator:7070"}
            - {name: HLOFARM_KEYS, value: /keys}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: batch, mountPath: /batch, readOnly: true}
            - {name: artifacts, mountPath: /artifacts}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: batch
          configMap: {name: example-batch}
        - name: artifacts
          emptyDir: {} # Mount a claim here to keep them.
        - name: keys
          secret: {secretName: client-keys, defaultMode: 288} # 0440

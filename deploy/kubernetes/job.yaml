# The daemon is a sidecar (Kubernetes 1.29 and up): it starts first, restarts by itself, and ends
# with the trainer. Batches and the cache count against the sidecar's memory.
#
# Kubernetes kills a whole container that passes its memory limit, not only one worker. So the
# budgets leave room: of 8 GiB, the cache takes 3.7, prefetched batches 2 and shared ones 0.5. The
# rest is for the index and the eight workers.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: seedfeed
          image: seedfeed:0.2.0
          restartPolicy: Always
          command: [seedfeed, serve, --socket, /run/seedfeed/socket, --cache, 4GB]
          env:
            - {name: SEEDFEED_MAX_PREFETCH_BYTES, value: "2147483648"}
          startupProbe:
            exec: &status
              command: [seedfeed, status, --socket, /run/seedfeed/socket]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: *status
            periodSeconds: 20
            timeoutSeconds: 15
          resources:
            limits: {cpu: "8", memory: 8Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - &socket {name: socket, mountPath: /run/seedfeed}
            - &data {name: data, mountPath: /data, readOnly: true}
      containers:
        - name: trainer  # Put your own image and command here.
          image: seedfeed:0.2.0
          command: [seedfeed, run, /data/job.json, --epochs, "10", --state, /checkpoints/state.json]
          env:
            - {name: SEEDFEED_SOCKET, value: /run/seedfeed/socket}
          securityContext: *confined
          volumeMounts: [*socket, *data, {name: checkpoints, mountPath: /checkpoints}]
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: data, persistentVolumeClaim: {claimName: data, readOnly: true}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}

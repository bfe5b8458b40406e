# A KubeRay cluster in which the trainer runs on the head, beside the GPUs, and four cheaper pods
# make its batches. Every pod needs the same image, with seedfeed[ray] in it, and the same data.
#
#   kubectl exec HEAD_POD -- python with_remote_workers.py /data/photos 4 16
#
# That program is in client/examples/python. Its two numbers are the `replicas` and the `cpu` below.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # This keeps the actors off the trainer's cores.
      object-store-memory: "8000000000"  # Up to 9 batches for each actor wait here.
    template:
      spec:
        containers:
          - name: trainer
            image: &image trainer:latest  # Put your own image here.
            env: &quiet
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources:
              limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "8"}
            volumeMounts: &mounts
              - {name: data, mountPath: /data, readOnly: true}
        volumes: &volumes
          - {name: data, persistentVolumeClaim: {claimName: data, readOnly: true}}
  workerGroupSpecs:
    - groupName: loaders  # These may run on spot machines, since a lost one changes no batch.
      replicas: 4
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: loader
              image: *image
              env: *quiet
              resources:
                limits: {cpu: "16", memory: 16Gi}
              volumeMounts: *mounts
          volumes: *volumes

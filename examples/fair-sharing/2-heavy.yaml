# The heavy user takes all 64 GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: heavy
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 8
  completions: 8
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 3m
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "180"]
          resources:
            limits:
              nvidia.com/gpu: 8

# The light user comes last, and starts first when pretrain ends.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: light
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

# Eight pods of 7 GPUs leave one GPU free on each node.
apiVersion: batch/v1
kind: Job
metadata:
  name: shards
  namespace: serving
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 7
  completions: 7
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
              nvidia.com/gpu: 7
---
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
  namespace: serving
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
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
              nvidia.com/gpu: 7

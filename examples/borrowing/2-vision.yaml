# Four Jobs of 16 GPUs: twice what vision owns.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-1
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-2
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-3
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-4
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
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

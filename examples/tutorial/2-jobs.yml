# They fill the fleet, since vision borrows the 16 GPUs of speech.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
    kueue.x-k8s.io/priority-class: critical
  annotations:
    vez.dev/expected-duration: 6h
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 6h
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ablate
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 2h
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 2h
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rollout
  namespace: robots
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 4h
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 4h
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8

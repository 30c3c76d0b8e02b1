# Four one-hour jobs of 2 GPUs, in the worst order: those that have most time come first.
apiVersion: batch/v1
kind: Job
metadata:
  name: archive-1
  namespace: shop
  labels:
    kueue.x-k8s.io/queue-name: batch
  annotations:
    vez.dev/expected-duration: 1h
    vez.dev/deadline: 150m
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3500"]
          resources:
            limits:
              nvidia.com/gpu: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: archive-2
  namespace: shop
  labels:
    kueue.x-k8s.io/queue-name: batch
  annotations:
    vez.dev/expected-duration: 1h
    vez.dev/deadline: 150m
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3500"]
          resources:
            limits:
              nvidia.com/gpu: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report-1
  namespace: shop
  labels:
    kueue.x-k8s.io/queue-name: batch
  annotations:
    vez.dev/expected-duration: 1h
    vez.dev/deadline: 90m
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3500"]
          resources:
            limits:
              nvidia.com/gpu: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report-2
  namespace: shop
  labels:
    kueue.x-k8s.io/queue-name: batch
  annotations:
    vez.dev/expected-duration: 1h
    vez.dev/deadline: 90m
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3500"]
          resources:
            limits:
              nvidia.com/gpu: 2

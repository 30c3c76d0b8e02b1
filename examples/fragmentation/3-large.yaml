# This pod fits the quota but no node, so it waits. To see why: kubectl describe workloads -n serving
apiVersion: batch/v1
kind: Job
metadata:
  name: large-model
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
              nvidia.com/gpu: 8

# A long job that promises to save its work on SIGTERM. train.py shows how a real one does that.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: lab
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 24h
    vez.dev/interruptible: "true"
spec:
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 24h
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "86400"]
          resources:
            limits:
              nvidia.com/gpu: 8

# Speech wants its own 16 GPUs back.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 3h
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 3h
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 8

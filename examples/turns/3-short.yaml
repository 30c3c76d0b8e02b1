# A job of the same priority that needs far less GPU time.
apiVersion: batch/v1
kind: Job
metadata:
  name: debug
  namespace: lab
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 2m
spec:
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 90s
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "90"]
          resources:
            limits:
              nvidia.com/gpu: 8

# A job that is short enough for a held node. To free one early, end a running job:
#   kubectl annotate pods -n research -l job-name=tune-1 --overwrite sandbox.vez.dev/run-time=0s
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: gpus
  annotations:
    vez.dev/expected-duration: 1m
spec:
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 45s
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "45"]
          resources:
            limits:
              nvidia.com/gpu: 8

# Four pods that must share a rack. To see where they land: kubectl get pods -n training -o wide
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
  namespace: training
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: sandbox.vez.dev/rack
        sandbox.vez.dev/run-time: 3m
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "180"]
          resources:
            limits:
              nvidia.com/gpu: 4

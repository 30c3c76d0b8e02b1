# Other work takes one node in each of three racks, which leaves a single rack whole.
apiVersion: batch/v1
kind: Job
metadata:
  name: others
  namespace: training
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        sandbox.vez.dev/run-time: 3m
    spec:
      restartPolicy: Never
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: kubernetes.io/hostname
                    operator: In
                    values: [b1-r1-n1, b1-r2-n2, b2-r2-n1]
      containers:
        - name: main
          image: busybox
          command: [sleep, "180"]
          resources:
            limits:
              nvidia.com/gpu: 8

# Four jobs of 2 GPUs and ten seconds, in the worst order: those that have most time come first.
apiVersion: v1
kind: List
items:
  - &job
    apiVersion: batch/v1
    kind: Job
    metadata: &archive
      name: archive-1
      namespace: shop
      labels:
        kueue.x-k8s.io/queue-name: batch
      annotations:
        vez.dev/expected-duration: 12s
        vez.dev/deadline: 44s
    spec:
      template:
        metadata:
          annotations:
            sandbox.vez.dev/run-time: 10s
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox
              command: [sleep, "10"]
              resources:
                limits:
                  nvidia.com/gpu: 2
  - {<<: *job, metadata: {<<: *archive, name: archive-2}}
  - <<: *job
    metadata: &report
      <<: *archive
      name: report-1
      annotations:
        vez.dev/expected-duration: 12s
        vez.dev/deadline: 27s
  - {<<: *job, metadata: {<<: *report, name: report-2}}

# Ten equal jobs of one node each. Eight run, and two stand ready to take any node that comes free.
apiVersion: v1
kind: List
items:
  - &job
    apiVersion: batch/v1
    kind: Job
    metadata: &metadata
      name: tune-1
      namespace: research
      labels:
        kueue.x-k8s.io/queue-name: gpus
      annotations:
        vez.dev/expected-duration: 3m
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
  - {<<: *job, metadata: {<<: *metadata, name: tune-2}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-3}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-4}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-5}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-6}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-7}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-8}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-9}}
  - {<<: *job, metadata: {<<: *metadata, name: tune-10}}

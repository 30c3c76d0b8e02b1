# Three teams share the sandbox's 64 GPUs. Each may borrow what the others leave idle, and takes back its own.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: vision}
  cohortName: lab
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: gpu
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 32}
            - {name: cpu, nominalQuota: 512}
            - {name: memory, nominalQuota: 4Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: speech
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: speech}
  cohortName: lab
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: gpu
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 16}
            - {name: cpu, nominalQuota: 256}
            - {name: memory, nominalQuota: 2Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: speech
spec:
  clusterQueue: speech
---
apiVersion: v1
kind: Namespace
metadata:
  name: robots
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: robots
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: robots}
  cohortName: lab
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: gpu
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 16}
            - {name: cpu, nominalQuota: 256}
            - {name: memory, nominalQuota: 2Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: robots
spec:
  clusterQueue: robots
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: critical
value: 100

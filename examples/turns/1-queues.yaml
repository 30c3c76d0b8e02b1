# One team with one node's worth of quota, and no preemption.
apiVersion: v1
kind: Namespace
metadata:
  name: lab
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: lab
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 8
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: lab
spec:
  clusterQueue: lab
---
# A turn lasts five restarts, which is 10 minutes by default. Here it lasts 5 seconds.
apiVersion: vez.dev/v1alpha1
kind: Policy
metadata:
  name: quick-turns
spec:
  clusterQueues: [lab]
  preemption:
    minRunTime: 1s
    restartTime: 1s

# Two users share one quota, and whoever has used less goes first.
# This needs admissionFairSharing in the controller's configuration, which the sandbox has.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: shared
spec:
  namespaceSelector: {}
  admissionScope:
    admissionMode: UsageBasedAdmissionFairSharing
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 64
---
apiVersion: v1
kind: Namespace
metadata:
  name: heavy
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: heavy
spec:
  clusterQueue: shared
---
apiVersion: v1
kind: Namespace
metadata:
  name: light
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: light
spec:
  clusterQueue: shared
---
# The sandbox's default Policy has an order of its own. This one leaves the order to Admission Fair Sharing.
apiVersion: vez.dev/v1alpha1
kind: Policy
metadata:
  name: fair-sharing
spec:
  clusterQueues: [shared]
  order:
    enabled: false

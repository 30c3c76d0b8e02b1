# A service and a batch team share 4 GPUs of one node.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: first-node
spec:
  nodeLabels:
    kubernetes.io/hostname: b1-r1-n1
  topologyName: datacenter
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: shop
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: first-node
          resources:
            - name: nvidia.com/gpu
              nominalQuota: 4
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: service
  namespace: shop
spec:
  clusterQueue: shop
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: batch
  namespace: shop
spec:
  clusterQueue: shop

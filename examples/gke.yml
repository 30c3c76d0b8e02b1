# H100 nodes of GKE, placed by block, sub-block and host. Untested: it has never run on GKE.
# Compare the labels with `kubectl get nodes --show-labels`: a node that lacks one of the levels is not used.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: gke
spec:
  levels:
    - nodeLabel: cloud.google.com/gce-topology-block
    - nodeLabel: cloud.google.com/gce-topology-subblock
    - nodeLabel: cloud.google.com/gce-topology-host
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
spec:
  topologyName: gke
  nodeLabels:
    cloud.google.com/gke-accelerator: nvidia-h100-80gb
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: h100
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: h100
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 64}
            - {name: cpu, nominalQuota: 1600}
            - {name: memory, nominalQuota: 14Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: h100
  namespace: default
spec:
  clusterQueue: h100

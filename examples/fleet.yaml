# Apply this first. It describes the sandbox's nodes: how they are grouped, and that they are one kind of GPU.
# Then apply the files of one folder in order, and delete its Jobs before you try the next.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: datacenter
spec:
  levels:
    - nodeLabel: sandbox.vez.dev/block
    - nodeLabel: sandbox.vez.dev/rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
spec:
  nodeLabels:
    sandbox.vez.dev/pool: gpu
  topologyName: datacenter

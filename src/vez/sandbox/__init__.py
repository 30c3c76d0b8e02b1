"""A real Kubernetes control plane on loopback, with virtual GPU nodes and a stand-in for their kubelets.

lifecycle       a whole sandbox, from start to end; `home` is its folder and lock
control_plane   its pieces, one by one, with `processes`, `ports`, `keys` and the controller's `account`
programs        where the real programs come from; `prometheus` is the optional one
fleet           the virtual nodes
kubelet         plays each pod's `pod_script`, and serves the GPU metrics of `exporter`
"""

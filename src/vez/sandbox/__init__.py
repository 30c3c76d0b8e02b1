"""A real Kubernetes control plane on loopback, with virtual GPU nodes and a stand-in for their kubelets."""

# What a command needs to build its own engine, and so to answer for any job. It shows every namespace's jobs and pods.
#   kubectl create clusterrolebinding vez-viewers --clusterrole vez-viewer --group operators
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vez-viewer
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources:
      - admissionchecks
      - clusterqueues
      - cohorts
      - localqueues
      - resourceflavors
      - topologies
      - workloadpriorityclasses
      - workloads
    verbs: [list]
  - apiGroups: [vez.dev]
    resources: [boosts, pauses, policies, policymemories, queuereports, reservations]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [events, namespaces, nodes, pods]
    verbs: [list]

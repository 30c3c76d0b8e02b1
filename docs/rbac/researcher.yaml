# What a user with rights in one namespace needs for `vez queue`, `why`, `usage`, `nodes` and `submit`.
# Apply it once, and bind it in each team's namespace:
#   kubectl create rolebinding vez -n vision --clusterrole vez-researcher --group vision
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vez-researcher
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, localqueues]
    verbs: [list]
  - apiGroups: [vez.dev]
    resources: [queuereports]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, create]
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
    resources: [events]
    verbs: [list]

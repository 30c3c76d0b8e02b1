# What `vez sandbox up` and `vez demo` give to the controller, unless --config names another file.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks: [batch/job, pod, deployment, statefulset, leaderworkerset.x-k8s.io/leaderworkerset]
admissionFairSharing:
  # A real fleet would remember usage for about a week. Here you want to see it move.
  usageHalfLifeTime: 5m
  usageSamplingInterval: 5s

# What the controller under test runs with.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks: [batch/job]
admissionFairSharing:
  usageHalfLifeTime: 168h
  usageSamplingInterval: 5m

# For jobs.csv, whose second 0 is 1970-01-01T00:00:00Z: nobody may use the node from minute 60 to minute 105.
apiVersion: vez.dev/v1alpha1
kind: Reservation
metadata:
  name: maintenance
spec:
  nodes: [n00001]
  start: 1970-01-01T01:00:00Z
  end: 1970-01-01T01:45:00Z

# The service has the node to itself during two peaks. A real one would write its hours here, with `daily: true`.
# These dates have passed, so move them to the present just before you apply the jobs (with GNU date):
#   range() { date -u -d "$1 seconds" +'{"spec": {"start": "%FT%TZ",'; date -u -d "$2 seconds" +'"end": "%FT%TZ"}}'; }
#   kubectl patch reservation peak --type merge -p "$(range 0 8)"
#   kubectl patch reservation next-peak --type merge -p "$(range 46 60)"
apiVersion: vez.dev/v1alpha1
kind: Reservation
metadata:
  name: peak
spec:
  owner: {namespace: shop, localQueue: service}
  nodes: [b1-r1-n1]
  start: 2020-01-01T12:00:00Z
  end: 2020-01-01T12:00:08Z
---
apiVersion: vez.dev/v1alpha1
kind: Reservation
metadata:
  name: next-peak
spec:
  owner: {namespace: shop, localQueue: service}
  nodes: [b1-r1-n1]
  start: 2020-01-01T12:00:46Z
  end: 2020-01-01T12:01:00Z

"""Who waits, in which order, and who is worth another try.

- `line` orders one ClusterQueue's workloads, grouped by shape. `agenda` says which queues an event wakes.
- `parking` sets aside the shapes that cannot start, until the `gauges` that they lack have risen.
  Where many queues share room, `watchlist` finds the one shape that it helps.
- `explain` works out why a workload waits.
"""

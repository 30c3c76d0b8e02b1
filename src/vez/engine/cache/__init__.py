"""What exists and who holds it. Nothing here decides anything.

- `cluster` bundles the rest into one `ClusterCache`.
- `catalog` links the administrator's objects into `queues`, `policy` settings and the `quota` tree.
- `nodes` counts what is free on each node, and `neighbours` indexes pods by label.
- `topology` answers how many pods fit where. `domains` is its tree, `free_index` groups its nodes by what they have
  free, and `capacity` has the counts for one shape of pod.
- `workload` is a workload and its allocation. `allocations` counts those, `running` has the ones that could be
  preempted, `stopping` sums up those that are being evicted, and a `transaction` tries changes out.
- `victims` keeps the running workloads, their queues and their nodes in the order of eviction, each in a `ranking`.
"""

"""Where pods go: Topology-Aware Scheduling.

- `fleet` has one ledger for each node, and `topology` sums their room over racks and blocks.
- `placement` chooses the nodes of a pod set, and `replacement` finds others for those that fail.
"""

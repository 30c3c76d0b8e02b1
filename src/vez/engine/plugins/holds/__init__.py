"""Capacity that is kept for later: a Policy's holds, with backfill, and Reservations.

- `planner` makes, renews and drops each `hold`.
- `candidates` keeps each queue's `choice` of the jobs that may have one.
- `plans` finds when and where one could start, from `expected_ends`.
- `worth` says whether that is worth the idle time.
- `calendar` keeps each `reservation` current.
- `access` decides which holds and Reservations apply to a workload, and so who may backfill.
- `loans` sets the terms on which held and reserved room is lent, and takes it back.
- `budget` limits the time that is spent on planning.
"""

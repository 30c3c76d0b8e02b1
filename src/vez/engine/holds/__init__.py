"""Room that is kept for later: a Policy's holds, with backfill, and Reservations.

- `planner` ties it together, within a `budget` of steps.
- `holders` chooses who gets a `hold`. `plans` finds its time and nodes, from the `endings` of the running jobs.
- `calendar` keeps the `reservations` current.
- `access` says which of these a job must keep out of, and so who may backfill.
"""

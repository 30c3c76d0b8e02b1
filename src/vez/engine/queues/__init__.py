"""The administrator's objects, and how much quota each has left.

- `catalog` keeps the objects, and links them into `flavor`s, `cluster_queue`s and `local_queue`s.
- `quota` is the tree of cohorts, with borrowing, lending and shares. `charges` says what a pod counts for in it.
- `past_usage` is Admission Fair Sharing's average, and `status` is what a queue reports.
"""

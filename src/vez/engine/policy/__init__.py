"""What a Policy knows about each job. A ClusterQueue that no Policy selects is served as Kueue would serve it.

- `rules` is the Policy itself, and `tracker` applies it as jobs queue, start and end.
- `durations` says how long a job will run, `order` where it stands in line, and `deadlines` when it is urgent or late.
"""

"""What a Policy adds to the engine: expected durations, its own order, holds, backfill and cheap preemption.

`planner.Planner` ties them together. A ClusterQueue that no Policy selects is served as Kueue would serve it.
"""

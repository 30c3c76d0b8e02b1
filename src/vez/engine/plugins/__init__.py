"""Everything that the core does not do by itself. `registry` lists the plugins in use, and `base` is what they extend.

Kueue's own features:
- `resources` transforms what a pod is charged. `gates` has the namespace selector, backoff and blockAdmission.

What vez always adds:
- `pod_filters` makes placement honour the rules between pods. `repeated_evictions` makes preemption settle.
- `pauses` and `priorities` carry out a Pause and a Boost.

What a Policy adds:
- `estimates` says how long a job will run, and `teams` what each team has used. `order` sorts a queue by those.
- `deadlines` makes a job urgent, and `lateness` tracks who will miss a deadline.
- `holds/` keeps capacity for waiting jobs and for Reservations, and lets short jobs backfill.
- `turns` lets jobs that can save their work give way to those that need the room more.
- `cheap_preemption` picks the victims who lose least, and `eviction_cap` limits the GPUs evicted in a minute.
"""

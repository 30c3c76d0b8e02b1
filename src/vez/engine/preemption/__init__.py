"""Whom to evict, and who gets their room.

- `search` is what all rules share. `classic` and `fair_sharing` are Kueue's two sets of rules.
- `cheap` is the Policy's: it loses the least work, or waits. `eviction_cap` limits the GPUs evicted in a minute.
- `claims` keeps the freed room for the preemptor, and `inputs` records the figures behind its choice.
"""

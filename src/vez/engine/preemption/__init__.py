"""Choosing victims, by Kueue's rules.

- `search` has what all algorithms share: who is a candidate, their order, and the trial of evicting them.
- `classic` chooses victims by priority and borrowing, and `fair_sharing` by share between the queues of a cohort.
- `pools` has the queues that `classic` evicts from: borrowers, rivals and one's own.
- `shortcut` passes over the candidates whose eviction would free no node.
- `by_node` is a second try for a queue that takes back its own quota and needs whole nodes.
- `cheaper` searches again without the victims who would lose most.
- `listed` chooses among the candidates that a plugin names, for turns and for taking back held room.

Plugins narrow and reorder the candidates through `VictimRules`.
"""

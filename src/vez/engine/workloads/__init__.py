"""Each workload, from its arrival to its end.

- `workload` has its states and its booking.
- `roster` moves it between those states, and `ledger` records what it holds. `decisions` admits and evicts it.
- `priorities` applies Boosts and the limits on priority classes. `timers` wakes it at a set time.
"""

"""Decides which workloads run, where, and which give way. It has no I/O, no clock and no randomness.

Start with `engine.Engine` for what goes in and out, and with `scheduler.Scheduler.cycle` for how it decides.

doors         spec, reasons, snapshot, census    the plain values that callers see
              intake                             passes each of the cluster's objects on to its package
state         queues/, nodes/, workloads/        quota, room, and who holds them
a cycle       waiting/, admission/, preemption/  who is next, how it could start, and whom it evicts
time          policy/, holds/                    what a Policy and Reservations add to Kueue's rules
proof         invariants                         recomputes every derived figure, for the tests
"""

from vez.engine.engine import Engine
from vez.engine.intake import ClusterObject

__all__ = ["ClusterObject", "Engine"]

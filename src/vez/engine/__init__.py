"""Decides which workloads run, where, and which give way. It has no I/O, no clock and no randomness.

Start with `engine.Engine` for what goes in and out, and with `scheduler.Scheduler.cycle` for how it decides.
"""

from vez.engine.engine import Engine
from vez.engine.intake import ClusterObject

__all__ = ["ClusterObject", "Engine"]

"""The controller's Prometheus metrics: Kueue's under their own names, and ours as `vez_`.

catalog, families    every metric; how one is kept and written out
tally, evictions     counted, and logged, as the leader writes
gauges               read when somebody asks
server, access       where they are served, and to whom
"""

from vez.controller.metrics.server import serving
from vez.controller.metrics.tally import Tally

__all__ = ["Tally", "serving"]

"""The controller's Prometheus metrics: Kueue's under their own names, and ours as `vez_`."""

from vez.controller.metrics.server import serving
from vez.controller.metrics.tally import Tally

__all__ = ["Tally", "serving"]

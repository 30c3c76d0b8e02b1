"""What will happen, found by running copies of the engine forward. Like the engine, it has no I/O and no clock.

Everything starts from a `Snapshot`. To ask about a job that is not yet submitted, add an `Entry` for it to one.
"""

from vez.outlook.advice import Suggestion, suggestions
from vez.outlook.forecasts import Forecast, Range, forecast
from vez.outlook.impact import Effect, Impact, diff
from vez.outlook.reporting import JobRef, Outlook, reports
from vez.outlook.unknowns import Unknown

__all__ = [
    "Effect",
    "Forecast",
    "Impact",
    "JobRef",
    "Outlook",
    "Range",
    "Suggestion",
    "Unknown",
    "diff",
    "forecast",
    "reports",
    "suggestions",
]

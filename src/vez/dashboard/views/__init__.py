"""A module for each page. `visit` is what they are given, and `frame` what lies around them all."""

from vez.dashboard.views.fleet import fleet
from vez.dashboard.views.frame import nowhere, render
from vez.dashboard.views.job import job
from vez.dashboard.views.queue import queue
from vez.dashboard.views.teams import teams
from vez.dashboard.views.timeline import timeline
from vez.dashboard.views.value import value, value_question
from vez.dashboard.views.visit import Page, Visit

__all__ = [
    "Page",
    "Visit",
    "fleet",
    "job",
    "nowhere",
    "queue",
    "render",
    "teams",
    "timeline",
    "value",
    "value_question",
]

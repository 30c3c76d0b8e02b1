"""The dashboard's web server. A page is rendered once for each snapshot, however many browsers show it."""

import asyncio
import contextlib
import gzip
import logging
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from importlib import resources
from typing import Any, Self
from urllib.parse import urlencode

from aiohttp import web

from vez.analysis.query import sentences
from vez.api import wording
from vez.api.errors import UserError
from vez.io import kube
from vez.io.reports import pages
from vez.io.reports.colours import TEAM_COLOURS
from vez.io.worker import Worker
from vez.observer.dashboard import access
from vez.observer.dashboard.feeds import Feed, RefreshPace
from vez.observer.dashboard.settings import DashboardOptions, ListenAddress, ListenOptions
from vez.observer.dashboard.snapshot import DashboardSnapshot
from vez.observer.dashboard.source import SnapshotSource
from vez.observer.dashboard.views import fleet, job, queue, teams, timeline, value
from vez.observer.dashboard.views.page import LONGEST_SEARCH, NothingToShow, PageContent, PageRequest, View, link_to
from vez.observer.recording.sight import SharedWatches

_SECTIONS = {"/": "Fleet", "/queue": "Queue", "/timeline": "Timeline", "/teams": "Teams", "/value": "Value"}

log = logging.getLogger(__name__)

_MOST_WAITING = 64
"""The most requests that may wait for their page to be rendered. Any more get HTTP 429."""
_MOST_CACHED = 64
_WORKER_SECONDS = 900
_PATIENCE_SECONDS = 2.0


def _not_found(_: PageRequest) -> PageContent:
    return PageContent("missing.html", "No such page", {"hint": "Nothing is at this address."}, status=404)


_PAGES: dict[str, View] = {
    "/": fleet.view,
    "/queue": queue.view,
    "/jobs/{namespace}/{name}": job.view,
    "/timeline": timeline.view,
    "/teams": teams.view,
    "/value": value.view,
    "/{elsewhere:.*}": _not_found,
}


@contextlib.asynccontextmanager
async def serving(
    listening: ListenOptions, token: str, options: DashboardOptions, shared: SharedWatches
) -> AsyncIterator[None]:
    """Serve the dashboard, and keep its workers running, for the length of a block."""
    async with (
        kube.connect(options.kubeconfig, options.context, patience=_PATIENCE_SECONDS) as client,
        _PageServer(options, client, shared).running() as site,
        _listening(site, listening, token),
    ):
        yield


@contextlib.asynccontextmanager
async def _listening(site: "_PageServer", listening: ListenOptions, token: str) -> AsyncIterator[None]:
    application = web.Application(middlewares=[access.guard(listening, token)])
    application.on_response_prepare.append(access.add_headers)
    application.router.add_get("/live.js", _script)
    application.router.add_routes(web.get(path, partial(site.answer, view)) for path, view in _PAGES.items())
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    with access.bind(listening) as listener:
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            log.info("dashboard at http://%s", ListenAddress(*listener.getsockname()[:2]))
            yield
        finally:
            await runner.cleanup()


class _PageServer:
    """Answers the requests for pages, from two feeds and a cache of gzipped HTML."""

    def __init__(self, options: DashboardOptions, client: kube.Client, shared: SharedWatches) -> None:
        self._options = options
        shown = options.team_label, options.namespaces
        snapshot_worker = Worker(
            "vez.observer.dashboard.snapshot_worker:handler", *shown, timeout=_WORKER_SECONDS, urgent=True
        )
        self._source = SnapshotSource(client, shared, snapshot_worker)
        self._cost_worker = Worker(
            "vez.observer.dashboard.cost_worker:handler", options, timeout=_WORKER_SECONDS, urgent=True
        )
        self.snapshots = Feed(self._snapshot, (), watched=RefreshPace(1, 0.5), idle=RefreshPace(60, 15))
        self.reports = Feed(self._report, value.question({}), watched=RefreshPace(5, 10), idle=RefreshPace(600, 100))
        self._run_id = secrets.token_hex(4)  # Serial numbers begin again after a restart.
        self._cache: dict[str, tuple[str, int, bytes]] = {}
        self._rendering, self._waiting = asyncio.Lock(), 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        feeding = [asyncio.create_task(feed.run()) for feed in (self.snapshots, self.reports)]
        try:
            yield self
        finally:
            for task in feeding:
                task.cancel()
            await asyncio.wait(feeding)
            await asyncio.gather(self._source.stop(), self._cost_worker.stop())

    async def _snapshot(self, _: tuple[str, ...], watched: bool) -> tuple[DashboardSnapshot, float]:
        return await self._source.refresh(watched)

    async def _report(self, question: tuple[str, ...], watched: bool) -> tuple[str, float]:
        try:
            reply = await self._cost_worker.ask(question)
        finally:
            if not watched:  # The next report is minutes away, and the process takes 100 MiB.
                await self._cost_worker.stop()
        return reply.body.decode(), reply.seconds

    async def answer(self, view: View, request: web.Request) -> web.Response:
        page, etag = await self._prepare(view, request)
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304)
        status, body = await self._rendered(view, page, request.path_qs, etag)
        headers = {"ETag": etag, "Content-Type": "text/html; charset=utf-8"}
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return web.Response(status=status, body=body, headers=headers | {"Content-Encoding": "gzip"})
        return web.Response(status=status, body=gzip.decompress(body), headers=headers)

    async def _prepare(self, view: View, request: web.Request) -> tuple[PageRequest, str]:
        """What the view needs, and an ETag that changes whenever the page may have changed."""
        page = PageRequest(self._options, request.path, {**request.query, **request.match_info})
        feed: Feed[Any] = self.reports if view is value.view else self.snapshots
        if feed is self.reports:
            latest = await feed.get(*value.question(page.query))
            page.report = latest.answer
        else:
            latest = await feed.get()
            page.latest_snapshot = latest.answer
        page.problem, page.behind, page.period = latest.problem, feed.is_behind(latest), feed.period(latest)
        return page, f'"{self._run_id}-{latest.serial}-{page.behind}"'

    async def _rendered(self, view: View, page: PageRequest, url: str, etag: str) -> tuple[int, bytes]:
        """The status and gzipped HTML. Pages are rendered one at a time, in a thread, so that recording goes on."""
        if self._waiting >= _MOST_WAITING:
            raise web.HTTPTooManyRequests(text="The dashboard is busy. Try again.\n", headers={"Retry-After": "2"})
        self._waiting += 1
        try:
            async with self._rendering:
                if url not in self._cache or self._cache[url][0] != etag:
                    status, html = await asyncio.to_thread(render, view, page)
                    if len(self._cache) >= _MOST_CACHED:
                        self._cache.clear()
                    self._cache[url] = (etag, status, gzip.compress(html.encode(errors="replace"), 1))
                return self._cache[url][1:]
        finally:
            self._waiting -= 1


async def _script(_: web.Request) -> web.Response:
    script = resources.files("vez.observer.dashboard").joinpath("static/live.js").read_text(encoding="utf-8")
    return web.Response(text=script, content_type="text/javascript")


def render(view: View, request: PageRequest) -> tuple[int, str]:
    """The HTTP status and the HTML of a view, inside what all pages share: navigation, notices and freshness."""
    try:
        page, waiting = view(request), False
    except (NothingToShow, UserError) as error:
        if isinstance(error, UserError):  # The history is damaged.
            request.problem = str(error)
        page, waiting = PageContent("waiting.html", _SECTIONS.get(request.path, "Job")), True
    return page.status, pages.render(
        page.template,
        "vez.observer.dashboard",
        **page.values,
        title=page.title,
        request=request,
        sections=_SECTIONS,
        freshness="Stale" if request.problem else "Loading" if waiting else "Stale" if request.behind else "Live",
        waiting=waiting,
        policy=access.POLICY,
        palette=TEAM_COLOURS,
        zone=time.strftime("%Z"),
        longest_search=LONGEST_SEARCH,
        count=wording.count,
        span=wording.span,
        sentences=sentences,
        link_to=link_to,
        query=lambda **pairs: urlencode(pairs),
    )

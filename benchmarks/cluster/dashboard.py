"""Times how soon each page is usable in a browser, how old its data is, and what five open pages cost."""

import asyncio
import contextlib
import itertools
import re
import shutil
import statistics
import time
from collections.abc import AsyncIterator, Coroutine
from typing import NoReturn

import aiohttp
import psutil
from playwright.async_api import async_playwright

from benchmarks.cluster import manifests, scenarios
from benchmarks.cluster.driver import Driver
from benchmarks.cluster.process import ManagedProcess, MeasuredProcess
from vez.api import kinds
from vez.api.errors import UserError

_LAST = manifests.Job("last", pods=8)
"""A large job behind the backlog, which still waits when its page is visited."""
# Each page, with the CSS selector of an element that appears only once the page is usable.
_PAGES = {
    "/": ".rack",
    "/queue": "tbody tr",
    "/queue?q=job-99": "tbody tr",
    f"/jobs/{manifests.NAMESPACE}/{_LAST.name}": ".verdict",
    "/timeline": ".track",
    "/teams": ".quotas",
    "/value": "table",
}
_OPEN = ("/", "/queue", "/timeline", "/teams", "/value")
_ROUNDS = (("closed", 10), ("open", 20), ("closed", 10))
"""The state of the pages, and the seconds. The cluster slows down as finished jobs pile up, hence this order."""
_AT_ONCE, _REFILLS, _VISITS = 16, 4, 2
_SETTLE_SECONDS = 10
"""Time for the observer to notice whether a page is open, and for the controller to make its deferred writes."""
_PROBE = manifests.Job("probe", team=-1)
"""Its LocalQueue does not exist, so it waits for ever."""
_SAMPLE_SECONDS = 0.25


async def scenario(driver: Driver) -> None:
    if not (chromium := shutil.which("chromium")) or not isinstance(driver.controller, ManagedProcess):
        raise UserError("this needs chromium on PATH, and a cluster of its own")
    plane = driver.controller.plane
    address = await asyncio.to_thread(
        plane.start_observer, "--listen=0", "--gpu-price=2.5", "--team-label=kueue.x-k8s.io/queue-name"
    )
    observer, samples = MeasuredProcess(plane.processes.recorded()["observer"].pid), list[int]()
    with driver.controller.stalls.running():
        async with _beside(_sample_memory(observer, samples)):
            await _phases(driver, chromium, address)
        driver.figures["controller_stall_ms"] = driver.controller.stalls.take_longest_ms()
    driver.figures["observer_rss_mib"] = {"at_the_end": observer.rss_mib(), "most": max(samples)}


async def _phases(driver: Driver, chromium: str, address: str) -> None:
    tracker = driver.tracker
    async with driver.phase("backlog"):
        await asyncio.gather(*map(driver.submit, manifests.backlog(driver.jobs)))
        await driver.submit(_LAST)
        await tracker.until(lambda: _LAST.name in tracker.queued)
        await tracker.quiet(2)
        driver.figures["waiting_jobs"] = len(tracker.open) - len(tracker.running)
    async with driver.phase("admission"):
        await _admission(driver, address)
    async with driver.phase("pages"):
        driver.figures["usable_s"] = await _page_times(chromium, address)


@contextlib.asynccontextmanager
async def _beside(*endless: Coroutine[object, object, NoReturn]) -> AsyncIterator[None]:
    """Run these for the length of a block."""
    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, endless))
        yield
        for each in tasks:
            each.cancel()


async def _sample_memory(observer: MeasuredProcess, samples: list[int]) -> NoReturn:
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):  # A subprocess has just ended.
            samples.append(observer.rss_mib())
        await asyncio.sleep(1)


async def _sample_age(driver: Driver, address: str, ages: list[float]) -> NoReturn:
    """Keep writing the time on a Job, and see how far the time on its page lags. That includes the watch's delay."""
    began = time.monotonic()
    async with aiohttp.ClientSession(address, raise_for_status=True) as session:
        while True:
            stamp = {"metadata": {"annotations": {"written": f"at-{time.monotonic():.3f}"}}}
            await driver.client.merge_patch(kinds.JOB, manifests.NAMESPACE, _PROBE.name, stamp)
            async with session.get(f"/jobs/{manifests.NAMESPACE}/{_PROBE.name}") as response:
                shown = re.search(r">at-([\d.]+)<", await response.text())
            ages.append(time.monotonic() - max(began, float(shown[1]) if shown else began))
            await asyncio.sleep(_SAMPLE_SECONDS)


async def _page_times(chromium: str, address: str) -> dict[str, float]:
    """For each page, the seconds of the slowest visit. Each visit has a new tab."""
    slowest = dict.fromkeys(_PAGES, 0.0)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        for _, (path, wanted) in itertools.product(range(_VISITS), _PAGES.items()):
            page = await browser.new_page(base_url=address)
            began = time.monotonic()
            await page.goto(path)
            await page.wait_for_selector(wanted)
            await page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
            slowest[path] = max(slowest[path], round(time.monotonic() - began, 2))
            await page.close()
        await browser.close()
    return slowest


async def _admission(driver: Driver, address: str) -> None:
    """Compare the rate of starts and the time to refill a node, between rounds with the pages closed and open."""
    rates: dict[str, list[float]] = {"closed": [], "open": []}
    delays: dict[str, list[float]] = {"closed": [], "open": []}
    renewals: list[float] = []
    ages: list[float] = []
    await driver.client.create(kinds.JOB, manifests.NAMESPACE, _PROBE.manifest(driver.policy))
    more = itertools.islice(manifests.backlog(10**9), driver.jobs, None)
    for state, seconds in _ROUNDS:
        async with _pages_open(address, renewals) if state == "open" else contextlib.nullcontext():
            await asyncio.sleep(_SETTLE_SECONDS)
            delays[state] += await scenarios.refill_times(driver, scenarios.jobs_to_finish(driver)[:_REFILLS])
            before, began = driver.tracker.starts, time.monotonic()
            async with _beside(_sample_age(driver, address, ages)) if state == "open" else contextlib.nullcontext():
                while time.monotonic() - began < seconds:
                    await driver.tracker.until(lambda: driver.tracker.running)
                    ending = list(itertools.islice(driver.tracker.running, _AT_ONCE))
                    await asyncio.gather(*map(driver.complete, ending), *(driver.submit(next(more)) for _ in ending))
            rates[state].append((driver.tracker.starts - before) / (time.monotonic() - began))
            await driver.tracker.quiet(2)
    for name, samples, scale in (("starts_per_s", rates, 1), ("refill_ms", delays, 1000)):
        closed, opened = (scale * statistics.median(samples[state]) for state in ("closed", "open"))
        driver.figures[name] = {
            "closed": round(closed, 1),
            "open": round(opened, 1),
            "ratio": round(opened / closed, 2),
        }
    driver.figures["rounds"] = {state: " ".join(f"{each:.0f}" for each in rates[state]) for state in rates}
    driver.figures["renewed_every_s"] = round(statistics.median(renewals), 1) if renewals else None
    driver.figures["age_s"] = {"median": round(statistics.median(ages), 1), "most": round(max(ages), 1)}


@contextlib.asynccontextmanager
async def _pages_open(address: str, renewals: list[float] | None = None) -> AsyncIterator[None]:
    """Polls five pages as their script does, and adds the seconds between updates of the first to `renewals`.

    It uses no browser, since users' browsers do not share the controller's cores.
    """

    async def tab(session: aiohttp.ClientSession, path: str) -> NoReturn:
        etag, renewed = "", []
        while True:
            async with session.get(path, headers={"If-None-Match": etag}, raise_for_status=True) as response:
                await response.read()
                if response.status == 200:
                    etag = response.headers["ETag"]
                    renewed.append(time.monotonic())
                    if path == "/" and renewals is not None and len(renewed) > 2:
                        renewals.append(renewed[-1] - renewed[-2])
            await asyncio.sleep(1)

    async with aiohttp.ClientSession(address) as session, _beside(*(tab(session, path) for path in _OPEN)):
        yield

import re
import socket

import aiohttp
import pytest

from vez.api.config import Configuration, Metrics
from vez.controller import metrics


def urls(caplog: pytest.LogCaptureFixture) -> list[str]:
    return re.findall(r"serving metrics at (\S+)", caplog.text)


async def test_two_replicas_with_one_address_both_serve_on_loopback(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("INFO", "vez")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = Configuration(metrics=Metrics(bind_address=f":{port}"))

    async with metrics.serving(config), metrics.serving(config):
        first, second = urls(caplog)
        async with aiohttp.request("GET", second) as response:
            assert "vez_deadlines_total" in await response.text()

    assert first == f"http://127.0.0.1:{port}/metrics" != second
    assert second.startswith("http://127.0.0.1:")
    assert f"port {port} is taken" in caplog.text


async def test_the_address_0_serves_nothing(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("INFO", "vez")
    async with metrics.serving(Configuration(metrics=Metrics(bind_address="0"))):
        assert not urls(caplog)

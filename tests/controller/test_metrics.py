import asyncio
import re
import socket
import ssl

import aiohttp
import pytest

from vez.api.config import Configuration, Metrics
from vez.controller import metrics
from vez.controller.endpoint import certificate
from vez.controller.metrics import access


def no_leader() -> None:
    return None


def urls(caplog: pytest.LogCaptureFixture) -> list[str]:
    return re.findall(r"serving metrics at (\S+)", caplog.text)


async def test_two_replicas_with_one_address_both_serve_on_loopback(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("INFO", "vez")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = Configuration(metrics=Metrics(bind_address=f":{port}"))

    async with metrics.serving(config, no_leader), metrics.serving(config, no_leader):
        first, second = urls(caplog)
        async with aiohttp.request("GET", second) as response:
            assert "vez_leader 0" in await response.text()

    assert first == f"http://127.0.0.1:{port}/metrics" != second
    assert second.startswith("http://127.0.0.1:")
    assert f"port {port} is taken" in caplog.text


async def test_the_address_0_serves_nothing(caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level("INFO", "vez")
    async with metrics.serving(Configuration(metrics=Metrics(bind_address="0")), no_leader):
        assert not urls(caplog)


async def test_over_https_only_a_token_that_may_get_the_metrics_is_answered(api_server, caplog, monkeypatch) -> None:
    def kubectl(command: str) -> str:
        result = api_server.kubectl(*command.split())
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    kubectl("create clusterrole scraper --verb=get --non-resource-url=/metrics")
    kubectl("create clusterrolebinding scraper --clusterrole=scraper --serviceaccount=default:scraper")
    tokens = {}
    for account in ("scraper", "bystander"):
        kubectl(f"create serviceaccount {account}")
        tokens[account] = kubectl(f"create token {account}")
    caplog.set_level("INFO", "vez")

    async def status(token: str) -> int:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with session.get(urls(caplog)[0], headers=headers, ssl=trust) as response:
            assert ("vez_leader" in await response.text()) == response.ok
            return response.status

    async with api_server.connect() as client, aiohttp.ClientSession() as session:
        ours = await certificate.shared(client, "default", "127.0.0.1")
        trust = ssl.create_default_context(cadata=ours.pem.decode())
        async with metrics.serving(
            Configuration(metrics=Metrics(bind_address="127.0.0.1:0")), no_leader, client, ours.tls
        ):
            answers = await asyncio.gather(*map(status, ("", "forged", tokens["bystander"], tokens["scraper"])))
            assert answers == [401, 401, 403, 200]

            monkeypatch.setattr(access, "MAX_REVIEWS_A_SECOND", 0)
            assert (await status("another"), await status(tokens["scraper"])) == (429, 200)

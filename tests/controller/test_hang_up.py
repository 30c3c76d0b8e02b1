"""An API server may die in the middle of a call to a webhook."""

import asyncio
import logging

from aiohttp import test_utils, web

from vez.controller.replica.health import Probes
from vez.controller.webhooks import conversion


async def test_a_caller_that_hangs_up_is_no_error(caplog):
    began, ended = asyncio.Event(), asyncio.Event()

    @web.middleware
    async def witness(request, handler):
        began.set()
        try:
            return await handler(request)
        finally:
            ended.set()

    app = web.Application(middlewares=[witness, Probes().guard])
    conversion.add_route(app)
    runner, port = web.AppRunner(app), test_utils.unused_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"POST {conversion.PATH} HTTP/1.1\r\nHost: vez\r\nContent-Length: 100\r\n\r\n{{".encode())
        await asyncio.wait_for(began.wait(), 30)
        writer.close()
        await asyncio.wait_for(ended.wait(), 30)
    finally:
        await runner.cleanup()

    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []

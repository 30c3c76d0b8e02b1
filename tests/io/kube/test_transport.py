"""What the transport makes of a broken network, against loopback servers that send exactly the bytes given."""

import asyncio
import contextlib
import re
import socket
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import pytest

from tests.io.kube.support import eventually
from vez.admin.sandbox import keys
from vez.io import kube
from vez.io.kube.credentials import Tls
from vez.io.kube.transport import Transport

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
HANG_UP = b"<hang up>"


@dataclass
class Scripted:
    """Answers each request with the next of `replies`, or else with `OK`. A reply may end with `HANG_UP`."""

    replies: list[bytes]
    port: int = 0
    requests: list[bytes] = field(default_factory=list)
    opened: int = 0
    closed: int = 0
    tunnel_tls: ssl.SSLContext | None = None

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.opened += 1
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            reply = b""
            while not reply.endswith(HANG_UP):
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"Content-Length: (\d+)", head)
                self.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                reply = self.replies.pop(0) if self.replies else OK
                writer.write(reply.removesuffix(HANG_UP))
                if head.startswith(b"CONNECT"):
                    await writer.start_tls(self.tunnel_tls)
                await writer.drain()
        self.closed += 1


@contextlib.asynccontextmanager
async def serving(*replies: bytes, tls: ssl.SSLContext | None = None) -> AsyncIterator[Scripted]:
    scripted = Scripted(list(replies), tunnel_tls=tls)
    async with await asyncio.start_server(scripted.handle, "127.0.0.1", 0, ssl=tls) as server:
        scripted.port = server.sockets[0].getsockname()[1]
        yield scripted


def to(server: Scripted, /, timeout: float = 30, **credentials) -> contextlib.AbstractAsyncContextManager[Transport]:
    credentials.setdefault("server", f"http://127.0.0.1:{server.port}")
    return closing(Transport(kube.Credentials(**credentials), None, timeout=timeout, patience=0))


@contextlib.asynccontextmanager
async def closing(transport: Transport) -> AsyncIterator[Transport]:
    try:
        yield transport
    finally:
        await transport.close()


async def write(transport: Transport, **options) -> bytes:
    return await transport.request("POST", "/things", body=b"{}", harmless=False, **options)


@pytest.mark.parametrize(
    "reply",
    [
        HANG_UP,
        OK[:20] + HANG_UP,
        OK[:-1] + HANG_UP,
        CHUNKED + b"2\r\nok\r\n" + HANG_UP,
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 2**21,
    ],
    ids=range(7),
)
async def test_a_write_with_a_cut_or_garbled_reply_is_uncertain_and_sent_once(reply):
    async with serving(reply) as server, to(server) as transport:
        with pytest.raises(kube.Uncertain):
            await write(transport, patience=30)
        assert len(server.requests) == 1
        assert await write(transport) == b"ok"


@pytest.mark.parametrize("prefix", ["", "/k8s/clusters/c%2F1"])
async def test_a_path_is_quoted_and_follows_the_servers_own(prefix):
    async with serving() as server, to(server, server=f"http://127.0.0.1:{server.port}{prefix}") as transport:
        await transport.request("GET", "/roles/system:a é", {"limit": "1"}, harmless=True)
    assert server.requests[0].startswith(f"GET {prefix}/roles/system%3Aa%20%C3%A9?limit=1 ".encode())


async def test_a_write_that_found_no_server_is_not_uncertain():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with to(Scripted([], closed.getsockname()[1])) as transport:
            with pytest.raises(kube.Unavailable, match="connection refused"):
                await write(transport)


async def test_a_connection_that_the_server_has_closed_is_not_written_to():
    async with serving(OK + HANG_UP) as server, to(server) as transport:
        await write(transport)
        await eventually(lambda: server.closed)
        await asyncio.sleep(0.01)
        assert await write(transport) == b"ok"


async def test_a_late_reply_is_never_taken_for_the_next_one():
    async with serving(b"", b"") as server, to(server, timeout=0.05) as hasty, to(server) as patient:
        with pytest.raises(kube.Uncertain, match="no answer in time"):
            await write(hasty)
        given_up = asyncio.create_task(write(patient))
        await eventually(lambda: len(server.requests) == 2)
        given_up.cancel()
        await eventually(lambda: server.closed == 2)
        assert await write(patient) == b"ok"


async def test_a_fence_that_closes_while_it_connects_stops_the_write():
    term = kube.LeaderTerm()

    def passes_once() -> None:
        term.check()
        term.end()

    async with serving() as server, to(server) as transport:
        with pytest.raises((kube.Fenced, kube.Uncertain)):
            await write(transport, fence=passes_once)
        await transport.request("GET", "/after", harmless=True)
    assert [each.split()[0] for each in server.requests] == [b"GET"]


async def test_a_stream_gives_what_has_come_and_fails_after_silence():
    async with serving(CHUNKED + b"2\r\na\n\r\n5\r\nb\n") as server, to(server) as transport:
        seen = b""
        with pytest.raises(kube.Unavailable, match="no answer in time"):
            async with transport.stream("/things", {}, silence=0.5) as parts:
                async for part in parts.iter_any():
                    seen += part
    assert seen == b"a\nb\n"


async def test_an_https_proxy_carries_tls_inside_tls(tmp_path):
    certificate, key = keys.loopback_certificate()
    (chain := tmp_path / "chain.pem").write_text(certificate + key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(chain)
    async with serving(b"HTTP/1.1 200 OK\r\n\r\n", tls=tls) as server:
        route = {"server": "https://cluster.invalid", "proxy": f"https://me:pw@127.0.0.1:{server.port}"}
        trust = Tls(certificate, server_name="127.0.0.1")
        async with to(server, authorization="Bearer token", tls=trust, **route) as transport:
            assert await write(transport) == b"ok"
    tunnel, inside = server.requests
    assert tunnel.startswith(b"CONNECT cluster.invalid:443 ") and b"Proxy-Authorization: Basic bWU6cHc=" in tunnel
    assert b"token" not in tunnel and b"Proxy" not in inside


async def test_a_server_without_tls_is_asked_through_a_proxy_by_its_whole_url():
    async with serving() as server:
        route = {"server": "http://cluster.invalid:8080", "proxy": f"http://me:pw@127.0.0.1:{server.port}"}
        async with to(server, **route) as transport:
            await write(transport)
    assert server.requests[0].startswith(b"POST http://cluster.invalid:8080/things ")
    assert b"Proxy-Authorization: Basic bWU6cHc=" in server.requests[0]

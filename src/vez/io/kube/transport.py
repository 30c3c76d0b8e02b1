"""HTTP to the API server. The transport renews credentials, and retries a request only when that is safe."""

import asyncio
import asyncio.sslproto
import contextlib
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from vez.api.errors import UserError
from vez.io import proxies
from vez.io.kube import errors
from vez.io.kube.credentials import Credentials
from vez.io.kube.pacing import Backoff

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10.0
_ROUTE_SECONDS = 25.0  # For all that comes before a request is sent: the name's lookup, a proxy's tunnel and TLS.
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.ConnectionTimeoutError)
_BROKEN = (aiohttp.ClientError, TimeoutError)


Fence = Callable[[], None]
"""Is called before each attempt at a write, and raises `Fenced` if this replica is no longer the leader."""


def shrink_tls_buffers() -> None:
    """For a process with dozens of connections and small messages: asyncio fills a buffer of 256 KiB for each."""
    asyncio.sslproto.SSLProtocol.max_size = 2**15


class _FencedBody(aiohttp.BytesPayload):
    """A body that checks the fence again as it is sent, since the process may have been paused while it connected."""

    def __init__(self, body: bytes, fence: Fence) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._fence()
        await super().write_with_length(writer, content_length)


class Transport:
    """One HTTP session. `reload` loads fresh credentials, when the old ones expire or are rejected."""

    def __init__(
        self,
        credentials: Credentials,
        reload: Callable[[], Awaitable[Credentials]] | None,
        *,
        timeout: float,
        patience: float,
    ) -> None:
        self.server = credentials.server
        self.route = proxies.route(credentials.server, credentials.proxy)
        self.namespace = credentials.namespace
        self.on_warning: Callable[[str], None] | None = None
        """Is called with the text of each Warning header in a reply, as kubectl would print it."""
        self._reload = reload
        self._timeout = aiohttp.ClientTimeout(total=timeout, connect=_ROUTE_SECONDS, sock_connect=_CONNECT_SECONDS)
        self._patience = patience
        self._session = self.route.session(keepalive=60, cookie_jar=aiohttp.DummyCookieJar())
        # aiohttp would repeat a PUT or DELETE whose reply was lost, and a write that was applied would look refused.
        self._session._retry_connection = False
        self._credentials = credentials
        self._tls = credentials.tls.context()
        self._renewal: asyncio.Task[None] | None = None
        self._renewal_backoff = Backoff(first=1, longest=60)
        self._renewal_allowed_at = 0.0
        self._adopt(credentials)

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        *,
        harmless: bool,
        patience: float | None = None,
        fence: Fence | None = None,
    ) -> bytes:
        """Send a request, and return the body of its successful reply.

        A `harmless` request changes nothing, so it is retried after any temporary failure. Any other is retried only if
        it cannot have been applied, and raises `Uncertain` if it may have been.
        """
        deadline = time.monotonic() + (self._patience if patience is None else patience)
        backoff = Backoff()
        renewed = False
        while True:
            used, retry_after = self._credentials, 0.0
            error: errors.ApiError
            if fence:
                fence()
            payload = _FencedBody(body, fence) if fence and body else body
            try:
                async with self._send(method, path, query, payload, content_type, self._timeout) as response:
                    reply = await response.read()
            except _BROKEN as cause:
                error = errors.Unavailable(describe_failure(cause))
                if not harmless and not isinstance(cause, _NEVER_SENT):
                    raise errors.Uncertain(f"{method} {path}: {error}") from cause
            else:
                if self.on_warning:
                    for header in response.headers.getall("Warning", ()):
                        self.on_warning(_warning(header))
                if response.status < 300:
                    return reply
                if response.status == 401 and not renewed and await self._replace(used):
                    renewed = True
                    continue
                error = errors.from_status(reply, response.status)
                if not isinstance(error, errors.Unavailable):
                    raise error
                retry_after = _retry_after(response)
                if not harmless and not _turned_away(error, retry_after):
                    raise errors.Uncertain(f"{method} {path}: {error}", error.code)
            pause = retry_after * random.uniform(1, 1.25) or backoff.next()
            if time.monotonic() + pause > deadline:
                raise error
            await asyncio.sleep(pause)

    @contextlib.asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str], silence: float) -> AsyncIterator[aiohttp.StreamReader]:
        """Open a streaming GET, such as a watch. Raises `Unavailable` if it breaks, or sends nothing for `silence`
        seconds.
        """
        used = self._credentials
        timeout = aiohttp.ClientTimeout(
            total=None, connect=_ROUTE_SECONDS, sock_connect=_CONNECT_SECONDS, sock_read=silence
        )
        try:
            async with self._send("GET", path, query, None, "application/json", timeout) as response:
                if response.status != 200:
                    error = errors.from_status(await response.read(), response.status)
                    if response.status == 401:
                        await self._replace(used)
                    await asyncio.sleep(min(_retry_after(response), silence))
                    raise error
                yield response.content
        except _BROKEN as cause:
            raise errors.Unavailable(describe_failure(cause)) from cause

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: bytes | _FencedBody | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse, Any]:
        if time.monotonic() > self._renew_at:
            self._start_renewal()
        return self._session.request(
            method,
            self._url.with_path(self._url.raw_path.rstrip("/") + quote(path), encoded=True),
            params=query,
            data=body,
            headers=[*self._headers.items(), *self._credentials.impersonation, ("Content-Type", content_type)],
            timeout=timeout,
            allow_redirects=False,
            ssl=self._tls,
            server_hostname=self._credentials.tls.server_name,
        )

    @cached_property
    def _url(self) -> URL:
        return URL(self.server)

    def _adopt(self, credentials: Credentials) -> None:
        if credentials.tls != self._credentials.tls:
            self._tls = credentials.tls.context()
        self._credentials = credentials
        self._renew_at = time.monotonic() + (credentials.renew_in or float("inf"))
        self._headers = {"User-Agent": "vez", "Accept": "application/json", "Accept-Encoding": "identity"}
        if credentials.authorization:
            self._headers["Authorization"] = credentials.authorization

    async def _replace(self, rejected: Credentials) -> bool:
        """Reload the credentials after the API server rejected them. Returns whether we now have different ones."""
        if self._credentials is rejected:
            self._start_renewal()
            if self._renewal:
                await asyncio.shield(self._renewal)
        return not _same_identity(self._credentials, rejected)

    def _start_renewal(self) -> None:
        if self._reload and not self._renewal and time.monotonic() >= self._renewal_allowed_at:
            self._renewal = asyncio.create_task(self._renew(self._reload))

    async def _renew(self, reload: Callable[[], Awaitable[Credentials]]) -> None:
        before = self._credentials
        try:
            fresh = await reload()
            if fresh.server != self.server:  # Never send one cluster's credentials to another.
                raise UserError(f"the kubeconfig now names {fresh.server}, not {self.server}")
            self._adopt(fresh)
        except (UserError, OSError) as error:
            log.warning("cannot renew the credentials: %s", describe_failure(error))
        finally:
            self._renewal = None
        if _same_identity(before, self._credentials):
            self._renewal_allowed_at = time.monotonic() + self._renewal_backoff.next()
        else:
            self._renewal_backoff.reset()


def _same_identity(one: Credentials, other: Credentials) -> bool:
    return one.authorization == other.authorization and one.tls == other.tls


def _turned_away(error: errors.ApiError, retry_after: float) -> bool:
    """Whether a write failed before it could reach storage. Any other 5xx may come after it was stored."""
    return error.code == 429 or (error.code == 503 and retry_after > 0) or "failed calling webhook" in str(error)


def _warning(header: str) -> str:
    """The text of a header such as `299 - "it is \\"old\\""`."""
    quoted = re.search(r'"(.*)"', header)
    return re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else header


def _retry_after(response: aiohttp.ClientResponse) -> float:
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0.0


def describe_failure(cause: Exception) -> str:
    """A network error in a few words, which never include a proxy's password."""
    if isinstance(cause, TimeoutError):
        return "no answer in time"
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        return proxies.describe_refusal(cause)
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({cause.certificate_error})"
    if isinstance(cause, aiohttp.ClientConnectorError):
        refused = isinstance(cause.os_error, ConnectionRefusedError)
        return "connection refused" if refused else cause.os_error.strerror or "cannot connect"
    if isinstance(cause, aiohttp.ClientResponseError):
        return "its reply is not HTTP"  # The error's own text has the address, and so maybe a proxy's password.
    return " ".join(str(cause).split()) or type(cause).__name__

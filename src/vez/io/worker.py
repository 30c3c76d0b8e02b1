"""A subprocess for long computations, which would otherwise block the caller's event loop.

The controller makes its forecasts in one, and the dashboard its cluster snapshot and its cost report. Both ends of the
connection are here: `Worker` is the parent's, and `_main` runs in the child.

The child is started with asyncio and not as a `multiprocessing.Process`, which would start a second process to track
resources and would import the parent's main module again.
"""

import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn

from vez.api.errors import UserError

_BACKGROUND_NICENESS = 10


class WorkerDied(Exception):
    """The process crashed, or took too long and was killed. The next request starts another."""


class WorkerReply(NamedTuple):
    body: bytes
    seconds: float
    """How long the handler took on the clock, which is longer on a busy machine."""
    cpu_seconds: float
    """The CPU time that the process has used since its previous reply, or since its start."""


class Worker:
    """Handles one request at a time, in a process that starts at the first request and ends with its parent.

    `handler` is the `module:name` of an async context manager, which only the child has to import. The child enters it
    with `arguments`, and it yields an async function from a request's parts to bytes. Handlers encode their own
    answers, because msgspec decodes a large one much faster than pickle, and the parent's event loop waits meanwhile.

    The child has a low priority, and so gets hardly any time on a busy machine, unless it is `urgent`.
    """

    def __init__(self, handler: str, *arguments: object, timeout: float, urgent: bool = False) -> None:
        self._handler, self._arguments, self._timeout = handler, arguments, timeout
        self._niceness = 0 if urgent else _BACKGROUND_NICENESS
        self._child: tuple[asyncio.subprocess.Process, Connection] | None = None

    async def ask(self, parts: Iterable[object] = ()) -> WorkerReply:
        """Raises `WorkerDied`, or the `UserError` that the handler raised.

        Other tasks run between making one part and the next, so split a large request. No part may be None.
        """
        try:
            async with asyncio.timeout(self._timeout):
                connection = await self._connect()
                for part in itertools.chain(parts, [None]):
                    await asyncio.to_thread(connection.send_bytes, pickle.dumps(part))
                answer, seconds, cpu_seconds = await asyncio.to_thread(connection.recv)
        except (OSError, EOFError) as error:
            await self.stop()
            raise WorkerDied(
                str(error) if isinstance(error, OSError) and error.errno else "it gave no answer"
            ) from None
        except BaseException:  # The request is half done, and a thread may be waiting for the child.
            await self.stop()
            raise
        if isinstance(answer, str):
            raise UserError(answer)
        return WorkerReply(answer, seconds, cpu_seconds)

    async def stop(self) -> None:
        """Kill the process, which frees its memory. The connection closes once no thread refers to it."""
        if self._child:
            (process, _), self._child = self._child, None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _connect(self) -> Connection:
        if self._child is None or self._child[0].returncode is not None:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                command = (sys.executable, "-P", "-m", __name__, self._handler, str(os.getpid()), str(self._niceness))
                self._child = await asyncio.create_subprocess_exec(*command, stdin=theirs.fileno()), ours
            await asyncio.to_thread(ours.send, self._arguments)
        return self._child[1]


async def _serve(handler: str, connection: Connection) -> NoReturn:
    cpu_seconds = 0.0
    async with pkgutil.resolve_name(handler)(*connection.recv()) as handle:
        gc.freeze()  # The imports stay, so no collection need look at them.
        while True:
            # A thread waits for the request, so that the handler's own tasks, such as watches, go on.
            parts = await asyncio.to_thread(lambda: list(iter(connection.recv, None)))
            began = time.monotonic()
            try:
                answer = await handle(*parts)
            except UserError as error:
                answer = str(error)
            del parts
            before, cpu_seconds = cpu_seconds, time.process_time()
            connection.send((answer, time.monotonic() - began, cpu_seconds - before))


def _exit_with(parent: int) -> NoReturn:
    """Poll for the parent's death, since a closed connection would only be noticed between two requests."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _main(handler: str, parent: str, niceness: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops this process.
    os.nice(int(niceness))
    gc.set_threshold(50_000, 10, 10)  # A large cluster makes many objects, and little garbage.
    threading.Thread(target=_exit_with, args=(int(parent),), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        asyncio.run(_serve(handler, Connection(sys.stdin.fileno())))


if __name__ == "__main__":
    _main(*sys.argv[1:])

import asyncio
import contextlib
import os

import psutil
import pytest

from vez.api.errors import UserError
from vez.io.worker import Worker, WorkerDied


@contextlib.asynccontextmanager
async def handler(greeting):
    async def handle(*parts):
        match parts:
            case ["refuse"]:
                raise UserError("no")
            case ["crash"]:
                os._exit(1)
            case ["hang"]:
                await asyncio.Future()
        return f"{greeting} {os.getpid()} {sum(map(len, parts))}".encode()

    yield handle


@pytest.fixture
async def worker(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=":")
    worker = Worker(f"{__name__}:handler", "hello", timeout=120)
    yield worker
    await worker.stop()


async def pid_of(worker):
    return int((await worker.ask()).body.split()[1])


@pytest.mark.slow
async def test_an_urgent_worker_has_its_parents_priority(worker):
    urgent = Worker(f"{__name__}:handler", "hello", timeout=120, urgent=True)
    try:
        assert psutil.Process(await pid_of(urgent)).nice() == psutil.Process().nice()
    finally:
        await urgent.stop()


@pytest.mark.slow
async def test_one_process_of_low_priority_answers_until_it_crashes_and_then_another(worker):
    before = set(psutil.Process().children(recursive=True))
    first = await pid_of(worker)
    assert {each.pid for each in set(psutil.Process().children(recursive=True)) - before} == {first}
    assert psutil.Process(first).nice() == min(19, psutil.Process().nice() + 10)
    with pytest.raises(UserError, match="no"):
        await worker.ask(["refuse"])
    assert (await worker.ask([b"x" * 1_000_000] * 3)).body == f"hello {first} 3000000".encode()

    with pytest.raises(WorkerDied):
        await worker.ask(["crash"])
    second = await pid_of(worker)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(worker.ask(["hang"]), 0.05)
    assert second != first and not psutil.pid_exists(second)

"""Finds the credentials.

`plain` reads a simple kubeconfig. kubernetes_asyncio understands the rest: merged files, exec plugins, auth providers
and service accounts. But importing it takes a second and would double the memory of an idle controller (40 MiB more),
so `library` runs it in a short-lived child process.
"""

import asyncio
import os
import sys
from pathlib import Path

import msgspec

from vez.errors import UserError
from vez.kube.credentials import Credentials
from vez.kube.kubeconfig import plain


async def load(kubeconfig: Path | str | None, context: str | None) -> Credentials:
    """From `kubeconfig`, or else $KUBECONFIG, the pod's service account or ~/.kube/config, in that order."""
    paths = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return await _ask_library("", None)
    paths = paths or "~/.kube/config"
    return plain.read(paths, context) or await _ask_library(paths, context)


async def _ask_library(paths: str, context: str | None) -> Credentials:
    command = [sys.executable, "-P", "-m", f"{__name__}.library", paths, context or ""]
    child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise UserError(output.decode().strip() or f"reading the kubeconfig ended with status {child.returncode}")
    return msgspec.json.decode(output, type=Credentials)

"""The real Kubernetes programs, installed once from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import platform
import shutil
from pathlib import Path

from rich.console import Console

from vez.errors import UserError

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"
NAMES = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

_OWN_PROGRAMS = "VEZ_SANDBOX_PROGRAMS"
_WAY_OUT = f"put {', '.join(NAMES)} in one folder and set {_OWN_PROGRAMS} to it"


def ensure() -> Path:
    """The folder that holds the programs, after installing them if this is the first time."""
    if own := os.environ.get(_OWN_PROGRAMS):
        if missing := _missing(Path(own)):
            raise UserError(f"{_OWN_PROGRAMS} names {own}, which lacks {', '.join(missing)}")
        return Path(own).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "vez"
    prefix = cache / f"kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"
    if _missing(prefix / "bin"):
        try:
            _install_once(prefix)
        except OSError as error:
            raise UserError(f"cannot install into {cache}: {error.strerror}. Set XDG_CACHE_HOME elsewhere") from error
    return prefix / "bin"


def _missing(folder: Path) -> list[str]:
    return [name for name in NAMES if not os.access(folder / name, os.X_OK)]


def _install_once(prefix: Path) -> None:
    """A lock keeps other installs out, and the prefix appears whole, by a rename, or not at all."""
    console = Console(stderr=True)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            console.print("Waiting for another vez to finish installing Kubernetes.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(prefix / "bin"):
            return
        staging = prefix.parent / "installing"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _download(staging, console)
            for program in (staging / "prefix/bin").iterdir():
                if program.name not in NAMES:  # The packages also bring kubelet, kubeadm and more, all of them large.
                    program.unlink()
            shutil.rmtree(prefix, ignore_errors=True)
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(staging: Path, console: Console) -> None:
    from vez.sandbox import conda  # Slow to import, and needed only once.

    specs = [f"kubernetes-{part}=={KUBERNETES_VERSION}" for part in ("server", "client")] + [f"etcd=={ETCD_VERSION}"]
    what = f"Kubernetes {KUBERNETES_VERSION} and etcd {ETCD_VERSION}"
    console.print(f"Installing {what} into {staging.parent}. This happens once.", soft_wrap=True, highlight=False)
    try:
        asyncio.run(conda.install(specs, staging / "prefix", staging / "downloads", console))
    except conda.NotBuilt as error:
        raise UserError(
            f"conda-forge lacks {what} for {platform.system()} on {platform.machine()}. "
            f"Use Linux on x86-64 (a container or a virtual machine will do), or {_WAY_OUT}"
        ) from error
    except conda.Failed as error:
        raise UserError(f"cannot install {what}: {error}. Check the network and try again, or {_WAY_OUT}") from error

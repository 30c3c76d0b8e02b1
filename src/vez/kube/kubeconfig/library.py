"""The child process behind `load`: prints `Credentials` as JSON, or one line and exits with 1."""

import asyncio
import logging
import os
import sys
import time
from pathlib import Path

import msgspec
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigMerger

from vez.api.verdict import alternatives, show
from vez.kube.credentials import Credentials, Tls

# The kubelet replaces a pod's token with a fifth of its life left, which is two minutes at the very least and twelve
# by default. A token that dies sooner is replaced when the API server first rejects it.
_SERVICE_ACCOUNT_SECONDS = 300.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


async def _from_files(paths: str, context: str | None) -> Credentials:
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        raise FileNotFoundError("there is no such file. Set KUBECONFIG, or start a local cluster with `vez sandbox up`")
    if context:
        _check_context(paths, context)
    found = Configuration()
    found.host = ""
    loader = await config.load_kube_config(paths, context, found)
    expiry = getattr(loader, "exec_plugin_expiry", None)
    renew_in = max(1.0, 0.8 * (expiry.timestamp() - time.time())) if expiry else None
    chosen = loader.current_context["context"] if loader.current_context else {}
    return _credentials(found, renew_in, str(chosen.get("namespace") or ""))


def _check_context(paths: str, context: str) -> None:
    merged = KubeConfigMerger(paths).config
    known = [str(each["name"]) for each in merged["contexts"].value] if merged else []
    if known and context not in known:
        raise ValueError(f"it has no context {show(context)}; choose {alternatives(known[:10])}")


def _from_service_account() -> Credentials:
    found = Configuration()
    config.load_incluster_config(found)
    namespace = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else ""
    return _credentials(found, _SERVICE_ACCOUNT_SECONDS, namespace)


def _credentials(found: Configuration, renew_in: float | None, namespace: str) -> Credentials:
    if not found.host or not found.host.startswith(("https://", "http://")):
        raise ValueError(f"the cluster's server must be a URL, not {found.host!r}")
    tls = Tls(
        authority=_read(found.ssl_ca_cert),
        identity=_read(found.cert_file, found.key_file),
        verify=found.verify_ssl,
        server_name=found.tls_server_name,
    )
    tls.context()  # A certificate that cannot be used is reported here, with the rest of the file's faults.
    authorization = found.api_key.get("BearerToken", "").strip() or None
    return Credentials(found.host, authorization, tls, found.proxy, renew_in, namespace or "default")


def _read(*paths: str | None) -> str | None:
    return "\n".join(Path(path).read_text() for path in paths if path) or None


def main(paths: str, context: str) -> None:
    """Without paths, from the pod's service account."""
    logging.disable()  # The library logs what it also raises.
    in_cluster = not paths
    try:
        credentials = _from_service_account() if in_cluster else asyncio.run(_from_files(paths, context or None))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # A malformed file can raise nearly anything inside the library.
        source = "the pod's service account" if in_cluster else f"the kubeconfig {paths}"
        misshapen = isinstance(error, AttributeError | KeyError | TypeError | AssertionError)
        problem = "it does not have the form of a kubeconfig" if misshapen else " ".join(str(error).split())
        print(f"cannot use {source}: {problem}")
        sys.exit(1)
    sys.stdout.buffer.write(msgspec.json.encode(credentials))


if __name__ == "__main__":
    main(*sys.argv[1:])

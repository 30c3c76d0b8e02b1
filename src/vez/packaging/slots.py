"""The places in an object that depend on the administrator's choices, each in Helm's words and in ours."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vez.api.config import Configuration, Metrics, Webhook
from vez.api.config.settings import Health
from vez.controller import installed
from vez.controller.patches import Json
from vez.controller.replica import health


@dataclass(frozen=True)
class Choices:
    namespace: str
    values: Json
    config: Configuration
    """As read from the values."""


@dataclass(frozen=True)
class Slot:
    helm: str
    """An expression of a template."""
    fill: Callable[[Choices], Any]


def value(path: str) -> Slot:
    def fill(given: Choices) -> Any:
        section, _, key = path.rpartition(".")
        return (given.values[section] if section else given.values).get(key)

    return Slot(f".Values.{path}", fill)


def text(pattern: str, inner: Slot) -> Slot:
    """The pattern has one %s."""
    return Slot(f'printf "{pattern}" {inner.helm}', lambda given: pattern % inner.fill(given))


def either(condition: Slot, if_so: str, if_not: str) -> Slot:
    helm = f'ternary "{if_so}" "{if_not}" {condition.helm}'
    return Slot(helm, lambda given: if_so if condition.fill(given) else if_not)


def _port(section: str, key: str, usual: int, read: Callable[[Configuration], int]) -> Slot:
    """A port that the Configuration may name, alone or after a host."""
    named = f'get (get (fromYaml .Values.configuration) "{section}" | default dict) "{key}"'
    helm = f'{named} | toString | splitList ":" | last | int | default {usual}'
    return Slot(helm, lambda given: read(given.config) or usual)


def _port_of(address: tuple[str, int] | None) -> int:
    return address[1] if address else 0


NAMESPACE = Slot(".Release.Namespace", lambda given: given.namespace)
METRICS_HOST = text(installed.host(installed.METRICS_SERVICE, "%s"), NAMESPACE)
IMAGE = Slot('required "set image to one that you built from the Dockerfile" .Values.image', value("image").fill)
CONFIGURATION_DIGEST = Slot(
    "sha256sum .Values.configuration",
    lambda given: hashlib.sha256(given.values["configuration"].encode()).hexdigest(),
)
WEBHOOK_PORT = _port("webhook", "port", Webhook().port, lambda config: config.webhook.port)
METRICS_PORT = _port(
    "metrics",
    "bindAddress",
    _port_of(Metrics().address()),
    lambda config: _port_of((config.metrics or Metrics()).address()),
)
HEALTH_PORT = _port(
    "health",
    "healthProbeBindAddress",
    _port_of(health.address(Health())),
    lambda config: _port_of(health.address(config.health or Health())),
)


def replace(tree: Any, by: Callable[[Slot], Any]) -> Any:
    if isinstance(tree, Slot):
        return by(tree)
    if isinstance(tree, dict):
        return {key: replace(item, by) for key, item in tree.items()}
    if isinstance(tree, list):
        return [replace(item, by) for item in tree]
    return tree

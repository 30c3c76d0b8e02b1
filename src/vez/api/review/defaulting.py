"""What is filled into Kueue's kinds when they are created, beyond the defaults in their CRDs."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from vez.api import kinds, names, quantity, schema

PatchOperation = dict[str, Any]

_QUOTAS = "spec/resourceGroups/*/flavors/*/resources/*"
_POD = "spec/podSets/*/template/spec"

# Kueue rewrites these two kinds on creation, which turns a bare 0.5, refused by the CRDs, into "500m".
_QUANTITIES = {
    "ClusterQueue": (
        f"{_QUOTAS}/nominalQuota",
        f"{_QUOTAS}/borrowingLimit",
        f"{_QUOTAS}/lendingLimit",
        "spec/fairSharing/weight",
    ),
    "Workload": (
        f"{_POD}/containers/*/resources/*/*",
        f"{_POD}/initContainers/*/resources/*/*",
        f"{_POD}/resources/*/*",
        f"{_POD}/overhead/*",
    ),
}


def defaults(kind_name: str, obj: dict[str, Any]) -> list[PatchOperation]:
    """The JSON patch that the mutating webhook answers with when this object is created."""
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict) or metadata.get("deletionTimestamp"):
        return []
    patch = []
    if kind_name in ("ClusterQueue", "ResourceFlavor"):
        finalizers = metadata.get("finalizers") or []
        if isinstance(finalizers, list) and names.RESOURCE_IN_USE_FINALIZER not in finalizers:
            patch.append(_add("/metadata/finalizers", [*finalizers, names.RESOURCE_IN_USE_FINALIZER]))
    if kind_name in ("ClusterQueue", "ResourceFlavor", "Workload") and obj.get("spec") is None:
        spec = schema.of(kinds.BY_NAME[kind_name].model)["properties"]["spec"]
        patch.append(_add("/spec", schema.fill_defaults(spec, {})))
    if kind_name == "ClusterQueue":
        for pointer, quota in _find(obj, _QUOTAS.split("/")):
            if isinstance(quota, dict) and quota.get("nominalQuota") is None:
                patch.append(_add(f"{pointer}/nominalQuota", "0"))
    for place in _QUANTITIES.get(kind_name, ()):
        for pointer, amount in _find(obj, place.split("/")):
            if isinstance(amount, float):
                patch.append({"op": "replace", "path": pointer, "value": quantity.canonical(amount)})
    return patch


def as_created(kind_name: str, manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of one of Kueue's kinds as the API server hands it to `review`: all defaults in, its status out."""
    root = schema.of(kinds.BY_NAME[kind_name].model)
    obj: dict[str, Any] = schema.fill_defaults(root, copy.deepcopy(manifest))
    if "status" in root["properties"]:
        obj.pop("status", None)
    for operation in defaults(kind_name, obj):
        *parents, key = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
        target: Any = obj
        for step in parents:
            target = target[int(step) if isinstance(target, list) else step]
        target[int(key) if isinstance(target, list) else key] = operation["value"]
    return obj


def _add(pointer: str, value: object) -> PatchOperation:
    return {"op": "add", "path": pointer, "value": value}


def _find(value: Any, steps: Sequence[str], pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Each value at a path in which `*` is any key or index, with its JSON pointer. The object may be malformed."""
    if not steps:
        yield pointer, value
    elif isinstance(value, list) and steps[0] == "*":
        for index, item in enumerate(value):
            yield from _find(item, steps[1:], f"{pointer}/{index}")
    elif isinstance(value, dict):
        for key in value if steps[0] == "*" else value.keys() & {steps[0]}:
            yield from _find(value[key], steps[1:], f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}")

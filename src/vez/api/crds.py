"""The CustomResourceDefinitions, generated from the models.

They hold types, limits and defaults. Rules that relate one field to another are in `vez.api.review` alone: written in
CEL as well, they would exist twice, and the API server would run them on every write of a Workload.
"""

import copy
from typing import Any

from vez.api import kinds, schema
from vez.api.served import SERVED, Served


def definitions() -> list[dict[str, Any]]:
    """Every CRD that vez needs, ready to be created."""
    return [definition(served) for served in SERVED]


def definition(served: Served) -> dict[str, Any]:
    kind = served.kind
    root = copy.deepcopy(schema.of(kind.model))
    version: dict[str, Any] = {"name": kind.version, "served": True, "storage": True}
    if "status" in root["properties"]:
        version["subresources"] = {"status": {}}
    if served.columns:
        version["additionalPrinterColumns"] = [
            {"name": column.name, "jsonPath": column.path, "type": column.type, "priority": int(column.wide)}
            for column in served.columns
        ]
    if served.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in served.selectable]
    version["schema"] = {"openAPIV3Schema": root}
    metadata: dict[str, Any] = {"name": f"{kind.plural}.{kind.group}", "labels": {"app.kubernetes.io/name": "vez"}}
    return {
        "apiVersion": kinds.CRD.api_version,
        "kind": kinds.CRD.name,
        "metadata": metadata,
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": list(served.short_names),
            },
            "versions": [version],
        },
    }

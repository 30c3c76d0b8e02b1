"""The CustomResourceDefinitions, generated from the models.

They hold types, limits and defaults. Rules that relate one field to another are in `vez.api.review` alone: written in
CEL as well, they would exist twice, and the API server would run them on every write of a Workload.
"""

import copy
from dataclasses import dataclass
from typing import Any

from vez.api import kinds, schema


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Served:
    """A kind that vez defines, and how kubectl shows it."""

    kind: kinds.Kind[Any]
    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    selectable: tuple[str, ...] = ()


SERVED = (
    Served(
        kinds.CLUSTER_QUEUE,
        ("cq",),
        (
            Column("Cohort", ".spec.cohortName"),
            Column("Strategy", ".spec.queueingStrategy", wide=True),
            Column("Pending Workloads", ".status.pendingWorkloads", "integer"),
            Column("Admitted Workloads", ".status.admittedWorkloads", "integer", wide=True),
        ),
    ),
    Served(
        kinds.LOCAL_QUEUE,
        ("queue", "queues", "lq"),
        (
            Column("ClusterQueue", ".spec.clusterQueue"),
            Column("Pending Workloads", ".status.pendingWorkloads", "integer"),
            Column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
        ),
    ),
    Served(kinds.COHORT, ("co",)),
    Served(kinds.RESOURCE_FLAVOR, ("flavor", "flavors", "rf")),
    Served(kinds.TOPOLOGY, ("topo",)),
    Served(kinds.WORKLOAD_PRIORITY_CLASS, ("wpc",), (Column("Value", ".value", "integer"),)),
    Served(kinds.ADMISSION_CHECK, ("ac",)),
    Served(
        kinds.WORKLOAD,
        ("kwl", "kueueworkload", "kueueworkloads"),
        (
            Column("Queue", ".spec.queueName"),
            Column("Reserved in", ".status.admission.clusterQueue"),
            Column("Admitted", ".status.conditions[?(@.type=='Admitted')].status"),
            Column("Finished", ".status.conditions[?(@.type=='Finished')].status"),
            Column("Age", ".metadata.creationTimestamp", "date"),
        ),
        selectable=(".status.admission.clusterQueue",),
    ),
    Served(kinds.POLICY, ("vezpolicy",)),
    Served(
        kinds.RESERVATION,
        columns=(
            Column("Start", ".spec.start"),
            Column("End", ".spec.end"),
            Column("Daily", ".spec.daily", "boolean"),
            Column("GPUs", ".spec.gpus", "integer"),
        ),
    ),
    Served(
        kinds.POLICY_MEMORY,
        columns=(
            Column("First Hold", ".holds[0].job"),
            Column("Nodes", ".holds[0].nodeCount", "integer"),
            Column("Expected Start", ".holds[0].expectedStart"),
            Column("Written", ".written", "date"),
        ),
    ),
    Served(
        kinds.QUEUE_REPORT,
        columns=(
            Column("ClusterQueue", ".clusterQueue"),
            Column("Waiting", ".waiting", "integer"),
            Column("Running", ".running", "integer"),
            Column("Computed", ".computed", "date"),
        ),
    ),
)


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

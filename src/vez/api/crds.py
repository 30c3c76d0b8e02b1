"""The CustomResourceDefinitions, generated from the models.

They hold types, limits and defaults. Rules that relate one field to another are only in `vez.api.validation`. Written
in CEL as well, they would exist twice, and the API server would run them on every write of a Workload.
"""

import copy
from dataclasses import dataclass
from typing import Any

from vez.api import kinds, names, schema, v1beta1
from vez.api.patches import Json
from vez.api.v1beta1 import schemas as older_schemas

CONVERSION_ANNOTATION = f"{names.VEZ_GROUP}/conversion"
"""With the value `true` on a CRD, this lets a controller point the CRD's conversion webhook at itself."""
CONVERSION_PATH = "/convert"

REVISION = 4
"""The revision of vez's own CRDs. A controller replaces only CRDs of a lower revision, so raise it with every change.

The first paragraph of a model's docstring is its description in the CRD, so editing that is a change too.
"""
REVISION_ANNOTATION = f"{names.VEZ_GROUP}/schema-revision"

_NO_CONTROLLER_YET = {"service": {"namespace": "kube-system", "name": "vez-has-not-started"}}
"""The conversion webhook until a controller starts. A v1beta1 request then fails with this name in its message.

With no webhook at all, the API server would store such an object unconverted.
"""


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Served:
    """A kind that vez defines, with its short names, its columns, and the fields that a field selector may use."""

    kind: kinds.Kind[Any]
    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    selectable: tuple[str, ...] = ()


_BY = Column("By", r".metadata.annotations.vez\.dev/submitter")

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
        kinds.PAUSE,
        columns=(
            Column("Evictions Only", ".spec.evictionsOnly", "boolean"),
            _BY,
            Column("Reason", ".spec.reason"),
            Column("Age", ".metadata.creationTimestamp", "date"),
        ),
    ),
    Served(
        kinds.BOOST,
        columns=(
            Column("Namespace", ".spec.namespace"),
            Column("Workload", ".spec.workload"),
            Column("Until", ".spec.until"),
            _BY,
            Column("Reason", ".spec.reason"),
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


def definitions(webhook: Json = _NO_CONTROLLER_YET) -> list[Json]:
    """Every CRD that vez needs, ready to be created. `webhook` is a clientConfig without a path."""
    return [definition(served, webhook) for served in SERVED]


def definition(served: Served, webhook: Json = _NO_CONTROLLER_YET) -> Json:
    kind = served.kind
    metadata: Json = {"name": f"{kind.plural}.{kind.group}", "labels": {"app.kubernetes.io/name": "vez"}}
    spec: Json = {
        "group": kind.group,
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "names": {
            "kind": kind.name,
            "listKind": f"{kind.name}List",
            "plural": kind.plural,
            "singular": kind.name.lower(),
            "shortNames": list(served.short_names),
        },
        "versions": [_version(served, kind.version, copy.deepcopy(schema.of(kind.model)))],
    }
    if kind in kinds.KUEUE_KINDS:
        metadata["annotations"] = {CONVERSION_ANNOTATION: "true"}
        spec["versions"].append(_older_version(served))
        spec["conversion"] = conversion(webhook)
    else:
        metadata["annotations"] = {REVISION_ANNOTATION: str(REVISION)}
    return {"apiVersion": kinds.CRD.api_version, "kind": kinds.CRD.name, "metadata": metadata, "spec": spec}


def revision(crd: Json) -> int:
    """The revision of an installed CRD. It is 0 for Kueue's CRDs, and for vez's that were installed without one."""
    text = crd["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
    return int(text) if text.isdecimal() else 0


def conversion(webhook: Json) -> Json:
    """A CRD's `spec.conversion`, as the API server gives it back."""
    if "url" in webhook:
        address = webhook | {"url": webhook["url"] + CONVERSION_PATH}
    else:
        address = webhook | {"service": {"port": 443} | webhook["service"] | {"path": CONVERSION_PATH}}
    return {"strategy": "Webhook", "webhook": {"clientConfig": address, "conversionReviewVersions": ["v1"]}}


def _version(served: Served, name: str, root: Json) -> Json:
    version: Json = {"name": name, "served": True, "storage": name == served.kind.version}
    if "status" in root["properties"]:
        version["subresources"] = {"status": {}}
    if served.columns:
        version["additionalPrinterColumns"] = [
            {"name": column.name, "jsonPath": column.path, "type": column.type, "priority": int(column.wide)}
            for column in served.columns
        ]
    if served.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in served.selectable]
    return version | {"schema": {"openAPIV3Schema": root}}


def _older_version(served: Served) -> Json:
    version = _version(served, v1beta1.VERSION, older_schemas.of(served.kind))
    for column in version.get("additionalPrinterColumns", ()):
        column["jsonPath"] = column["jsonPath"].replace(".spec.cohortName", ".spec.cohort")
    version.pop("selectableFields", None)  # The API server refuses the same ones under two schemas.
    return version | {"deprecated": True}

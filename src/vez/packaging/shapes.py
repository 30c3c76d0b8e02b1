"""The frames that several of our objects share."""

from typing import Any

from vez.controller import installed
from vez.controller.patches import Json
from vez.packaging import slots

RBAC = "rbac.authorization.k8s.io"
USER_ID = 65532
"""As in the Dockerfile."""


def labels(component: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": installed.NAME, "app.kubernetes.io/component": component}


def cluster_wide(api_version: str, kind: str, name: str, component: str, **body: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels(component)}, **body}


def namespaced(api_version: str, kind: str, name: str, component: str, **body: Any) -> Json:
    made = cluster_wide(api_version, kind, name, component, **body)
    made["metadata"]["namespace"] = slots.NAMESPACE
    return made


def account(name: str, component: str, everywhere: list[Json], at_home: list[Json]) -> list[Json]:
    """A ServiceAccount with its rights in the cluster and in its own namespace."""
    made = [namespaced("v1", "ServiceAccount", name, component)]
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": slots.NAMESPACE}]
    for frame, kind, rules in ((cluster_wide, "ClusterRole", everywhere), (namespaced, "Role", at_home)):
        if rules:
            role = {"apiGroup": RBAC, "kind": kind, "name": name}
            made.append(frame(f"{RBAC}/v1", kind, name, component, rules=rules))
            # The plain name is left to an administrator who binds the same role to others.
            binding = f"{name}-account"
            made.append(frame(f"{RBAC}/v1", f"{kind}Binding", binding, component, roleRef=role, subjects=subjects))
    return made


def pod(account: str, component: str, container: Json, **more: Any) -> Json:
    """A template that Pod Security's `restricted` accepts. Only /tmp can be written, besides what is mounted."""
    locked = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    main = {
        "name": component,
        "image": slots.IMAGE,
        "imagePullPolicy": slots.value("imagePullPolicy"),
        **container,
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}, *container.get("volumeMounts", ())],
        "securityContext": locked,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "serviceAccountName": account,
        "containers": [main],
        **more,
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}}, *more.get("volumes", ())],
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), USER_ID),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **{key: slots.value(key) for key in ("imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName")},
    }
    return {"metadata": {"labels": labels(component)}, "spec": spec}

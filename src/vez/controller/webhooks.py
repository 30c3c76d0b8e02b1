"""The admission webhooks. They need only the mirror, so a process that is not in charge can serve them too.

A job gets its defaults and is judged in one call, since each call costs the API server about as much as a write.
"""

import base64
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from vez.api import kinds, names, review
from vez.api.config import Configuration
from vez.api.model import Model, from_dict
from vez.api.review import Verdict
from vez.controller import jobs
from vez.controller.advice import Advisor
from vez.controller.jobs.base import Job
from vez.controller.mirror import Mirror
from vez.controller.patches import Json

log = logging.getLogger(__name__)

JOBS, DEFAULTS, SUBMITTER, VALIDATION, SLIM = "/jobs", "/defaults", "/submitter", "/validation", "/slim"
PROBE = "vez-probe-"
MAX_BODY_BYTES = 7 * 2**20  # The API server takes objects of up to 3 MiB, and an update brings two.

_REVIEWED = {kind.name for kind in review.REVIEWED_KINDS}


class _Kind(Model):
    kind: str


class _User(Model):
    username: str = ""


class Request(Model):
    uid: str
    kind: _Kind
    object: Json
    old_object: Json | None = None
    namespace: str = ""
    user_info: _User = msgspec.field(default_factory=_User)


class _Review(Model):
    request: Request


Answer = tuple[list[Json], Verdict]
"""The JSON patch to apply, and what was found."""

_decode = msgspec.json.Decoder(_Review).decode


class Webhooks:
    def __init__(self, mirror: Mirror, config: Configuration) -> None:
        self.answered: set[str] = set()
        """The paths that have been called."""
        self._mirror = mirror
        self._config = config
        self._adapters = {adapter.kind.name: adapter for adapter in jobs.adapters(config.integrations.frameworks)}
        advisor = Advisor(mirror, config)
        self._advice: dict[str, Callable[[Any, Any, Verdict], None]] = {
            kinds.WORKLOAD.name: advisor.workload,
            kinds.CLUSTER_QUEUE.name: advisor.cluster_queue,
            kinds.RESERVATION.name: advisor.reservation,
            **dict.fromkeys(self._adapters, advisor.job),
        }

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        judges = {JOBS: self.job, DEFAULTS: self.defaults, SUBMITTER: self.submitter, VALIDATION: self.validation}
        for path, judge in (judges | {SLIM: self.slim}).items():
            app.router.add_post(path, partial(self._handle, judge))
        return app

    async def _handle(self, judge: Callable[[Request], Answer], call: web.Request) -> web.Response:
        try:
            request = _decode(await call.read()).request
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        if request.kind.kind not in _REVIEWED:
            raise web.HTTPBadRequest(text="vez does not review this kind")
        self.answered.add(call.path)
        response = web.Response(body=_encode(request, *judge(request)), content_type="application/json")
        if (request.object.get("metadata") or {}).get("generateName") == PROBE:
            response.force_close()  # So that the next probe may reach the replica that is waiting for it.
        return response

    def defaults(self, request: Request) -> Answer:
        return review.defaults(request.kind.kind, request.object), Verdict()

    def submitter(self, request: Request) -> Answer:
        return _stamp(request), Verdict()

    def slim(self, request: Request) -> Answer:
        """The API server tracks no field managers for an object that has none, which halves the cost of each write."""
        return [_set(request.object, ("metadata", "managedFields"), [])], Verdict()

    def validation(self, request: Request) -> Answer:
        return [], self._judge(request)

    def job(self, request: Request) -> Answer:
        adapter = self._adapters[request.kind.kind]
        patch = self._hold(adapter, request.object, request.namespace) if request.old_object is None else []
        patch += _stamp(request)
        return patch, self._judge(request)

    def _judge(self, request: Request) -> Verdict:
        kind, new, old = request.kind.kind, request.object, request.old_object
        verdict = review.review(kind, new, old)
        if kind in self._advice and not verdict.problems:
            try:
                self._advice[kind](self._read(kind, new), old and self._read(kind, old), verdict)
            except ValueError:
                pass  # An update may keep a flaw that the object had before.
            except Exception:
                log.exception("failed to look for warnings about a %s, which is accepted without them", kind)
        return verdict

    def _read(self, kind: str, obj: Json) -> Any:
        decoded = from_dict(obj, kinds.BY_NAME[kind].model)
        return self._adapters[kind](decoded) if kind in self._adapters else decoded

    def _hold(self, adapter: type[Job], job: Json, namespace: str) -> list[Json]:
        """Give a new job its queue, and suspend it. The API server has applied the namespace selector."""
        patch = []
        queued = bool(_queue_name(job))
        if not queued and self._mirror.get(kinds.LOCAL_QUEUE, names.DEFAULT_LOCAL_QUEUE, namespace):
            patch.append(_set(job, ("metadata", "labels", names.QUEUE_LABEL), names.DEFAULT_LOCAL_QUEUE))
            queued = True
        if queued or self._config.manage_jobs_without_queue_name:
            patch.append(_set(job, adapter.suspend_path, True))
        return patch


def _stamp(request: Request) -> list[Json]:
    """The submitter is whoever creates the object, whatever it says, and stays so."""
    key, old = names.SUBMITTER_ANNOTATION, request.old_object
    submitter = request.user_info.username if old is None else _annotations(old).get(key)
    if _annotations(request.object).get(key) == submitter:
        return []
    return [_set(request.object, ("metadata", "annotations", key), submitter)]


def _queue_name(job: Json) -> str:
    labels: dict[str, str] = (job.get("metadata") or {}).get("labels") or {}
    return labels.get(names.QUEUE_LABEL, "")


def _annotations(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def _set(obj: Json, path: tuple[str, ...], value: Any) -> Json:
    """Set a field, or with None remove it, and return the operation that does the same to the original."""
    depth = 0
    while depth < len(path) - 1 and isinstance(obj.get(path[depth]), dict):
        obj = obj[path[depth]]
        depth += 1
    pointer = "".join(f"/{step.replace('~', '~0').replace('/', '~1')}" for step in path[: depth + 1])
    if value is None:
        del obj[path[depth]]
        return {"op": "remove", "path": pointer}
    for step in reversed(path[depth + 1 :]):
        value = {step: value}
    obj[path[depth]] = value
    return {"op": "add", "path": pointer, "value": value}


def _encode(request: Request, patch: list[Json], verdict: Verdict) -> bytes:
    response: Json = {"uid": request.uid, "allowed": not verdict.problems, "warnings": verdict.warnings}
    if verdict.problems:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": "; ".join(verdict.problems)}
    elif patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

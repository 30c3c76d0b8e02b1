"""The admission webhooks. They need only the mirror, so a process that is not in charge can serve them too.

A job gets its defaults and is judged in one call, since each call costs the API server about as much as a write.
"""

import base64
import contextlib
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from vez.api import frameworks, kinds, names, review
from vez.api import pods as marks
from vez.api.config import Configuration
from vez.api.meta import ObjectMeta
from vez.api.model import Model, from_dict
from vez.api.review import Verdict
from vez.controller import jobs
from vez.controller.jobs.base import Defaults, Job
from vez.controller.jobs.pods import SinglePod
from vez.controller.jobs.suspendable import SuspendableJob
from vez.controller.patches import Json
from vez.controller.state.mirror import Mirror
from vez.controller.state.ownership import Ownership
from vez.controller.webhooks import pod_gates
from vez.controller.webhooks.advice import Advisor
from vez.controller.workloads import compose

log = logging.getLogger(__name__)

JOBS, DEFAULTS, SUBMITTER, VALIDATION, SLIM = "/jobs", "/defaults", "/submitter", "/validation", "/slim"
PODS, SERVICES = "/pods", "/services"
PROBE = "vez-probe-"
MAX_BODY_BYTES = 7 * 2**20  # The API server takes objects of up to 3 MiB, and an update brings two.

_REVIEWED = {kind.name for kind in (*review.REVIEWED_KINDS, frameworks.CRON_JOB)}
_GATED = {adapter.kind.name: adapter for adapter in jobs.GATED}
_POD_FIELD = re.compile(r"^spec\.template[^:]*")


class _Kind(Model):
    kind: str


class _User(Model):
    username: str = ""
    groups: tuple[str, ...] = ()


class Request(Model):
    uid: str
    kind: _Kind
    object: Json
    old_object: Json | None = None
    namespace: str = ""
    user_info: _User = msgspec.field(default_factory=_User)

    @property
    def metadata(self) -> ObjectMeta:
        """As the object has it now. One that is being created may not say its namespace."""
        try:
            metadata = from_dict(self.object.get("metadata") or {}, ObjectMeta)
        except ValueError:
            metadata = ObjectMeta()
        metadata.namespace = self.namespace
        return metadata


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
        self._ownership = Ownership(mirror, config)
        self._advisor = advisor = Advisor(mirror, config)
        self._advice: dict[str, Callable[[Any, Any, Verdict], None]] = {
            kinds.WORKLOAD.name: advisor.workload,
            kinds.CLUSTER_QUEUE.name: advisor.cluster_queue,
            kinds.RESERVATION.name: advisor.reservation,
            **dict.fromkeys((*self._adapters, *_GATED), self._advise_job),
        }

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        judges = {JOBS: self.job, DEFAULTS: self.defaults, SUBMITTER: self.submitter, VALIDATION: self.validation}
        for path, judge in (judges | {SLIM: self.slim, PODS: self.pod, SERVICES: self.service}).items():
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
        if request.old_object is None and _is_owned(request.object):
            await self._ownership.await_ancestors(request.metadata)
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
        adapter, metadata, created = self._adapters[request.kind.kind], request.metadata, request.old_object is None
        self._mirror.expect(adapter.kind)
        stamp = _stamp(request, self._ownership.parent(metadata))
        if self._ownership.has_queued_ancestor(metadata):
            return stamp, Verdict()  # Its ancestor was judged, and is what holds it back.
        patch = stamp + (self._hold(adapter, request.object, metadata) if created else [])
        verdict = self._judge(request)
        left_its_queue = request.old_object and _queue_name(request.old_object) and not _queue_name(request.object)
        if left_its_queue and not metadata.deletion_timestamp and self._has_default_queue(metadata):
            why = (
                f"cannot be removed in a namespace with the LocalQueue {names.DEFAULT_LOCAL_QUEUE}; name another queue"
            )
            verdict.refuse(f"metadata.labels[{names.QUEUE_LABEL}]", why)
        return patch, verdict

    def pod(self, request: Request) -> Answer:
        metadata = request.metadata
        if request.old_object is not None:
            return _stamp(request), self._judge(request)
        fields: Defaults = {}
        if marks.PARENT_ANNOTATION not in metadata.annotations:
            if (
                SinglePod.framework not in self._config.integrations.frameworks
                or (queue := self._queue(metadata)) is None
            ):
                return [], Verdict()
            fields |= queue
        fields |= pod_gates.for_pod(metadata, request.object.get("spec") or {})
        patch = [_set(request.object, path, value) for path, value in fields.items()]
        return patch + _stamp(request, self._ownership.parent(metadata)), self._judge(request)

    def service(self, request: Request) -> Answer:
        kind, metadata = _GATED[request.kind.kind].kind, request.metadata
        if self._mirror.watches(kind):
            self._mirror.expect(kind)
        try:
            service = from_dict(request.object, kind.model)
            if service.parent not in ("", service.framework):
                return [], Verdict()
        except ValueError:
            return [], self._judge(request)
        patch = []
        if (queue := self._queue(metadata, by_default=request.old_object is None)) is not None:
            patch = [_set(request.object, path, value) for path, value in queue.items()]
            service.metadata = request.metadata
            patch += [_set(request.object, path, value) for path, value in pod_gates.for_service(service).items()]
            patch += _stamp(request)
        return patch, self._judge(request)

    def _queue(self, metadata: ObjectMeta, by_default: bool = True) -> Defaults | None:
        """None unless the object is to be queued itself. Else what gives it its queue, if it names none."""
        if self._ownership.has_queued_ancestor(metadata):
            return None
        if metadata.labels.get(names.QUEUE_LABEL):
            return {}
        if by_default and self._has_default_queue(metadata) and not self._ownership.has_queueable_owner(metadata):
            return {("metadata", "labels", names.QUEUE_LABEL): names.DEFAULT_LOCAL_QUEUE}
        return {} if self._config.manage_jobs_without_queue_name else None

    def _judge(self, request: Request) -> Verdict:
        kind, new, old = request.kind.kind, request.object, request.old_object
        verdict = review.review(kind, new, old, all_queued=self._config.manage_jobs_without_queue_name)
        if kind in self._advice and not verdict.problems:
            try:
                self._advice[kind](self._read(kind, new), old and self._read(kind, old), verdict)
            except ValueError:
                pass  # An update may keep a flaw that the object had before.
            except Exception:
                log.exception("failed to look for warnings about a %s, which is accepted without them", kind)
        return verdict

    def _advise_job(self, job: Job, old: Job | None, verdict: Verdict) -> None:
        if job.exempt:
            return
        if old is None and (compose.queue_name(job) or self._config.manage_jobs_without_queue_name):
            job.review(verdict)
        advice = Verdict()
        self._advisor.job(job, old, advice)
        verdict.problems += advice.problems
        # The advisor names the fields of a batch Job.
        is_batch = job.kind is kinds.JOB
        verdict.warnings += [each if is_batch else _POD_FIELD.sub(job.pods_path, each) for each in advice.warnings]

    def _read(self, kind: str, obj: Json) -> Any:
        if adapter := self._adapters.get(kind) or _GATED.get(kind):
            return adapter(from_dict(obj, adapter.kind.model))
        return from_dict(obj, kinds.BY_NAME[kind].model)

    def _hold(self, adapter: type[SuspendableJob], obj: Json, metadata: ObjectMeta) -> list[Json]:
        """Give a new job its queue, and suspend it. The API server has applied the namespace selector."""
        if (queue := self._queue(metadata)) is None:
            return []
        fields: Defaults = {adapter.suspend_path: True, **queue}
        with contextlib.suppress(ValueError):  # The review refuses what cannot be read.
            job = self._read(adapter.kind.name, obj)
            if job.exempt:
                return []
            fields |= job.defaults()
        return [_set(obj, path, value) for path, value in fields.items()]

    def _has_default_queue(self, job: ObjectMeta) -> bool:
        return self._mirror.get(kinds.LOCAL_QUEUE, names.DEFAULT_LOCAL_QUEUE, job.namespace) is not None


def _stamp(request: Request, parent: ObjectMeta | None = None) -> list[Json]:
    """The submitter is whoever creates the object, whatever it says, and stays so. A controller passes one on."""
    key, old = names.SUBMITTER_ANNOTATION, request.old_object
    inherited = parent.annotations.get(key) if parent and _is_controller(request) else None
    submitter = (inherited or request.user_info.username) if old is None else _annotations(old).get(key)
    if _annotations(request.object).get(key) == submitter:
        return []
    return [_set(request.object, ("metadata", "annotations", key), submitter)]


def _is_controller(request: Request) -> bool:
    """Anyone can write an owner reference, so the namespace's own users and service accounts are not believed."""
    user = request.user_info
    own = user.username.startswith(f"system:serviceaccount:{request.namespace}:")
    return "system:masters" in user.groups or (user.username.startswith("system:") and not own)


def _is_owned(obj: Json) -> bool:
    return bool((obj.get("metadata") or {}).get("ownerReferences"))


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

"""What is filled into an object as it is applied, and how it is judged.

A job gets its defaults and is judged in one call, since each call costs the API server about as much as a write.
"""

import contextlib
import logging
import re
from collections.abc import Callable
from typing import Any

from vez.api import kinds, names, review
from vez.api import pods as marks
from vez.api.config import Configuration
from vez.api.meta import ObjectMeta
from vez.api.model import from_dict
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
from vez.controller.webhooks.protocol import Answer, Request, metadata_field, set_field
from vez.controller.webhooks.submitter import stamp
from vez.controller.workloads import compose

log = logging.getLogger(__name__)

_GATED = {adapter.kind.name: adapter for adapter in jobs.GATED}
_POD_FIELD = re.compile(r"^spec\.template[^:]*")


class Admission:
    """Each public method answers one path."""

    def __init__(self, mirror: Mirror, ownership: Ownership, config: Configuration) -> None:
        self._mirror = mirror
        self._config = config
        self._adapters = {adapter.kind.name: adapter for adapter in jobs.adapters(config.integrations.frameworks)}
        self._ownership = ownership
        self._advisor = advisor = Advisor(mirror, config)
        self._advice: dict[str, Callable[[Any, Any, Verdict], None]] = {
            kinds.WORKLOAD.name: advisor.workload,
            kinds.CLUSTER_QUEUE.name: advisor.cluster_queue,
            kinds.RESERVATION.name: advisor.reservation,
            **dict.fromkeys((*self._adapters, *_GATED), self._advise_job),
        }

    def defaults(self, request: Request) -> Answer:
        return review.defaults(request.kind.kind, request.object), Verdict()

    def submitter(self, request: Request) -> Answer:
        return stamp(request), Verdict()

    def slim(self, request: Request) -> Answer:
        """The API server tracks no field managers for an object that has none, which halves the cost of each write."""
        return [set_field(request.object, ("metadata", "managedFields"), [])], Verdict()

    def validation(self, request: Request) -> Answer:
        return [], self._judge(request)

    def job(self, request: Request) -> Answer:
        adapter, metadata, created = self._adapters[request.kind.kind], request.metadata, request.old_object is None
        self._mirror.expect(adapter.kind)
        signed = stamp(request, self._ownership.parent(metadata))
        if self._ownership.has_queued_ancestor(metadata):
            return signed, Verdict()  # Its ancestor was judged, and is what holds it back.
        patch = signed + (self._hold(adapter, request.object, metadata) if created else [])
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
            return stamp(request), self._judge(request)
        fields: Defaults = {}
        if marks.PARENT_ANNOTATION not in metadata.annotations:
            if (
                SinglePod.framework not in self._config.integrations.frameworks
                or (queue := self._queue(metadata)) is None
            ):
                return [], Verdict()
            fields |= queue
        fields |= pod_gates.for_pod(metadata, request.object.get("spec") or {})
        patch = [set_field(request.object, path, value) for path, value in fields.items()]
        return patch + stamp(request, self._ownership.parent(metadata)), self._judge(request)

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
            patch = [set_field(request.object, path, value) for path, value in queue.items()]
            service.metadata = request.metadata
            patch += [set_field(request.object, path, value) for path, value in pod_gates.for_service(service).items()]
            patch += stamp(request)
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
        if adapter := self._adapters.get(kind):
            return adapter(from_dict(obj, adapter.kind.model), self._mirror.get)
        if gated := _GATED.get(kind):
            return gated(from_dict(obj, gated.kind.model))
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
        return [set_field(obj, path, value) for path, value in fields.items()]

    def _has_default_queue(self, job: ObjectMeta) -> bool:
        return self._mirror.get(kinds.LOCAL_QUEUE, names.DEFAULT_LOCAL_QUEUE, job.namespace) is not None


def _queue_name(job: Json) -> str:
    labels: dict[str, str] = metadata_field(job, "labels")
    return labels.get(names.QUEUE_LABEL, "")

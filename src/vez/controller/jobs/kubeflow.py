"""The adapters for the jobs of Kubeflow's training operator and MPI operator."""

from vez.api import frameworks, kinds, names
from vez.api.core import decode_template
from vez.api.frameworks import kubeflow
from vez.api.meta import is_true
from vez.controller.jobs.base import Defaults, Outcome
from vez.controller.jobs.templated import TemplatedJob


class KubeflowJob(TemplatedJob):
    suspend_path = ("spec", "runPolicy", "suspend")
    obj: kubeflow.KubeflowJob

    @property
    def pods_path(self) -> str:
        return f"spec.{self.obj.replicas_field}"

    @property
    def priority_class(self) -> str:
        return self.obj.spec.run_policy.scheduling_policy.priority_class

    @property
    def active(self) -> bool:
        return any(each.active for each in (self.obj.status.replica_statuses or {}).values())

    @property
    def ready(self) -> bool:
        return is_true(self.obj.status.conditions or (), "Running")

    @property
    def outcome(self) -> Outcome | None:
        return Outcome.among(self.obj.status.conditions or (), "Succeeded")

    @property
    def time_limit(self) -> int | None:
        return self.obj.spec.run_policy.active_deadline_seconds


class PyTorchJob(KubeflowJob):
    kind = frameworks.PYTORCH_JOB
    framework = "kubeflow.org/pytorchjob"


class TFJob(KubeflowJob):
    kind = frameworks.TF_JOB
    framework = "kubeflow.org/tfjob"


class XGBoostJob(KubeflowJob):
    kind = frameworks.XGBOOST_JOB
    framework = "kubeflow.org/xgboostjob"


class PaddleJob(KubeflowJob):
    kind = frameworks.PADDLE_JOB
    framework = "kubeflow.org/paddlejob"


class JAXJob(KubeflowJob):
    kind = frameworks.JAX_JOB
    framework = "kubeflow.org/jaxjob"


class MPIJob(KubeflowJob):
    kind = frameworks.MPI_JOB
    framework = "kubeflow.org/mpijob"
    reads = (kinds.JOB,)

    def defaults(self) -> Defaults:
        """A launcher that works too takes index 0. In a pod set group, that offset follows from the group."""
        replicas = self.obj.replicas
        if not (self.obj.spec.run_launcher_as_worker and "Launcher" in replicas and "Worker" in replicas):
            return {}
        if names.POD_SET_GROUP_ANNOTATION in decode_template(replicas["Launcher"].template).metadata.annotations:
            return {}
        worker = ("spec", "mpiReplicaSpecs", "Worker", "template")
        return {(*worker, "metadata", "annotations", names.POD_INDEX_OFFSET_ANNOTATION): "1"}

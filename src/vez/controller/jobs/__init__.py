"""The kinds of job that vez manages. To add one, implement `base.Job` and list it here."""

from collections.abc import Iterable

from vez.controller.jobs import batch, jobset, kubeflow, ray, trainjob
from vez.controller.jobs.base import Job

ADAPTERS: tuple[type[Job], ...] = (
    batch.BatchJob,
    jobset.JobSet,
    ray.RayJob,
    ray.RayCluster,
    kubeflow.PyTorchJob,
    kubeflow.TFJob,
    kubeflow.XGBoostJob,
    kubeflow.PaddleJob,
    kubeflow.JAXJob,
    kubeflow.MPIJob,
    trainjob.TrainJob,
)
"""The kinds that a suspend flag holds back."""


def adapters(frameworks: Iterable[str]) -> list[type[Job]]:
    """The adapters that a configuration's `integrations.frameworks` turns on."""
    wanted = set(frameworks)
    return [adapter for adapter in ADAPTERS if adapter.framework in wanted]

"""The kinds of job that other operators run, as far as vez reads them. A cluster may have any of them, or none."""

from typing import Any

from vez.api import core
from vez.api.frameworks import jobset, kubeflow, ray, services, trainer
from vez.api.kinds import Kind, M


def _kind(model: type[M], api_version: str, *, namespaced: bool = True) -> Kind[M]:
    group, _, version = api_version.partition("/")
    return Kind(model.__name__, group, version, f"{model.__name__.lower()}s", namespaced, model)


JOB_SET = _kind(jobset.JobSet, "jobset.x-k8s.io/v1alpha2")
RAY_JOB = _kind(ray.RayJob, "ray.io/v1")
RAY_CLUSTER = _kind(ray.RayCluster, "ray.io/v1")
PYTORCH_JOB = _kind(kubeflow.PyTorchJob, "kubeflow.org/v1")
TF_JOB = _kind(kubeflow.TFJob, "kubeflow.org/v1")
XGBOOST_JOB = _kind(kubeflow.XGBoostJob, "kubeflow.org/v1")
PADDLE_JOB = _kind(kubeflow.PaddleJob, "kubeflow.org/v1")
JAX_JOB = _kind(kubeflow.JAXJob, "kubeflow.org/v1")
MPI_JOB = _kind(kubeflow.MPIJob, "kubeflow.org/v2beta1")
TRAIN_JOB = _kind(trainer.TrainJob, f"{trainer.GROUP}/v1alpha1")

DEPLOYMENT = _kind(services.Deployment, "apps/v1")
STATEFUL_SET = _kind(services.StatefulSet, "apps/v1")
LEADER_WORKER_SET = _kind(services.LeaderWorkerSet, "leaderworkerset.x-k8s.io/v1")
SERVICE_KINDS: tuple[Kind[services.Service], ...] = (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET)

TRAINING_RUNTIME = _kind(trainer.TrainingRuntime, TRAIN_JOB.api_version)
CLUSTER_TRAINING_RUNTIME = _kind(trainer.ClusterTrainingRuntime, TRAIN_JOB.api_version, namespaced=False)
CRON_JOB = Kind("CronJob", "batch", "v1", "cronjobs", True, core.AnyObject)

JOB_KINDS: tuple[Kind[Any], ...] = (
    JOB_SET,
    RAY_JOB,
    RAY_CLUSTER,
    PYTORCH_JOB,
    TF_JOB,
    XGBOOST_JOB,
    PADDLE_JOB,
    JAX_JOB,
    MPI_JOB,
    TRAIN_JOB,
)
BY_NAME: dict[str, Kind[Any]] = {kind.name: kind for kind in JOB_KINDS}


def external(framework: str) -> Kind[core.AnyObject]:
    """An entry of `integrations.externalFrameworks`, which is Kind.version.group. The plural is the usual one."""
    name, version, group = framework.split(".", 2)
    word = name.lower()
    plural = f"{word}es" if word.endswith("s") else f"{word[:-1]}ies" if word.endswith("y") else f"{word}s"
    return Kind(name, group, version, plural, True, core.AnyObject)

"""The labels, annotations, gates and finalizers that users and tools rely on: Kueue's, and a few of our own."""

import hashlib
import re

GROUP = "kueue.x-k8s.io"
VERSION = "v1beta2"
API_VERSION = f"{GROUP}/{VERSION}"

# Set on a job by its user.
QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_CLASS_LABEL = f"{GROUP}/priority-class"
MAX_EXEC_TIME_LABEL = f"{GROUP}/max-exec-time-seconds"
PREBUILT_WORKLOAD_LABEL = f"{GROUP}/prebuilt-workload-name"  # also valid as an annotation
MIN_PARALLELISM_ANNOTATION = f"{GROUP}/job-min-parallelism"
COMPLETIONS_EQUAL_PARALLELISM_ANNOTATION = f"{GROUP}/job-completions-equal-parallelism"
ELASTIC_JOB_ANNOTATION = f"{GROUP}/elastic-job"
ADMISSION_GATED_BY_ANNOTATION = f"{GROUP}/admission-gated-by"
PROVISIONING_ANNOTATION_PREFIX = f"provreq.{GROUP}/"

# Set on a pod template by its user.
REQUIRED_TOPOLOGY_ANNOTATION = f"{GROUP}/podset-required-topology"
PREFERRED_TOPOLOGY_ANNOTATION = f"{GROUP}/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY_ANNOTATION = f"{GROUP}/podset-unconstrained-topology"
SLICE_TOPOLOGY_ANNOTATION = f"{GROUP}/podset-slice-required-topology"
SLICE_SIZE_ANNOTATION = f"{GROUP}/podset-slice-size"
SLICE_CONSTRAINTS_ANNOTATION = f"{GROUP}/podset-slice-required-topology-constraints"
POD_SET_GROUP_ANNOTATION = f"{GROUP}/podset-group-name"

# Set on a job and its pods by the controller.
STOPPING_ANNOTATION = f"{GROUP}/stopping"
POD_SET_LABEL = f"{GROUP}/podset"
LOCAL_QUEUE_LABEL = f"{GROUP}/local-queue-name"
CLUSTER_QUEUE_LABEL = f"{GROUP}/cluster-queue-name"
WORKLOAD_ANNOTATION = f"{GROUP}/workload"
POD_INDEX_OFFSET_ANNOTATION = f"{GROUP}/pod-index-offset"

# Set on a Workload.
JOB_UID_LABEL = f"{GROUP}/job-uid"
COMPONENT_ANNOTATION = f"{GROUP}/component-workload-index"
PRIORITY_BOOST_ANNOTATION = f"{GROUP}/priority-boost"

TOPOLOGY_GATE = f"{GROUP}/topology"
ADMISSION_GATE = f"{GROUP}/admission"
RESOURCE_IN_USE_FINALIZER = f"{GROUP}/resource-in-use"

# Vez's own keys. They go on a job, or on a Workload that has no job. The webhook sets the submitter.
VEZ_GROUP = "vez.dev"
VEZ_VERSION = "v1alpha1"
EXPECTED_DURATION_ANNOTATION = f"{VEZ_GROUP}/expected-duration"
CHECKPOINT_INTERVAL_ANNOTATION = f"{VEZ_GROUP}/checkpoint-interval"
DEADLINE_ANNOTATION = f"{VEZ_GROUP}/deadline"
NOT_BEFORE_ANNOTATION = f"{VEZ_GROUP}/not-before"
INTERRUPTIBLE_ANNOTATION = f"{VEZ_GROUP}/interruptible"
TRAIN_ADMISSION_ANNOTATION = f"{VEZ_GROUP}/admission"
SUBMITTER_ANNOTATION = f"{VEZ_GROUP}/submitter"
RESULTS_ANNOTATION = f"{VEZ_GROUP}/results"
VERIFIED_ANNOTATION = f"{VEZ_GROUP}/verified"
RESULT_UNIT_ANNOTATION = f"{VEZ_GROUP}/result-unit"

# Kubernetes' own labels.
HOSTNAME_LABEL = "kubernetes.io/hostname"
JOB_COMPLETION_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"

DEFAULT_LOCAL_QUEUE = "default"
DEFAULT_POD_SET = "main"

_GENERATED_SUFFIX = re.compile(r"[bcdfghjklmnpqrstvwxz24-9]{5}$")
_WORDS = re.compile(r"[^\W\d_]+")


def stem(name: str) -> str:
    """What runs of the same thing have in common: a job's name without numbers, or the suffix of `generateName`."""
    return "-".join(_WORDS.findall(_GENERATED_SUFFIX.sub("", name[:63])))


def workload_name(kind: str, group: str, name: str, uid: str) -> str:
    """The name of a job's Workload. Kueue derives the same one, so either controller finds the other's."""
    digest = hashlib.sha1("\n".join((kind, group, name, uid)).encode(), usedforsecurity=False).hexdigest()
    return f"{f'{kind.lower()}-{name}'[:247]}-{digest[:5]}"

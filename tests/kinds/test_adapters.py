"""What the adapters read and write, without a cluster."""

import pytest

from tests.kinds import samples
from tests.kinds.samples import SAMPLES, manifest, replicated, template
from vez.api import names
from vez.api.core import decode_template, pod_requests
from vez.api.frameworks import trainer
from vez.api.model import from_dict, to_dict
from vez.controller import jobs
from vez.controller.jobs.suspendable import Shape
from vez.sandbox.fleet import GPU

ADAPTERS = {adapter.kind.name: adapter for adapter in jobs.ADAPTERS}
RUNTIME = {}


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """The spec of the one that every TrainJob finds."""
    spec = samples.runtime()
    monkeypatch.setitem(RUNTIME, "spec", spec)
    return spec


def job(kind, status=None, metadata=None, **spec):
    body = manifest(kind, **spec) | {"status": status or {}}
    body["metadata"] |= metadata or {}
    return ADAPTERS[kind](
        from_dict(body, ADAPTERS[kind].kind.model), lambda *_: from_dict(RUNTIME, trainer.TrainingRuntime)
    )


def requests(found):
    return {each.name: pod_requests(decode_template(each.template).spec) for each in found.pod_sets()}


@pytest.mark.parametrize("kind", SAMPLES)
def test_readiness_and_failure_are_read_from_the_status(kind):
    failed = {"jobDeploymentStatus": "Failed"} if kind == "RayJob" else samples.ended("Failed")

    assert not job(kind).ready and not job(kind).active and job(kind).outcome is None
    assert job(kind, SAMPLES[kind].running).ready and job(kind, SAMPLES[kind].running).outcome is None
    assert job(kind).serving == (kind == "RayCluster")
    assert job(kind).serving or job(kind, failed).outcome.succeeded is False


def test_the_pods_of_a_job_that_has_succeeded_can_be_reclaimed():
    status = {"replicatedJobsStatus": [{"name": "driver", "ready": 1}, {"name": "workers", "succeeded": 1, "ready": 1}]}

    assert job("JobSet", status).reclaimable() == {"workers": 2} and job("JobSet", status).ready
    assert job("TrainJob", {"jobsStatus": [{"name": "node", "succeeded": 1}]}).reclaimable() == {"node": 4}


def test_each_kind_asks_for_ranks_by_its_own_labels():
    by_job = {"subGroupIndexLabel": "jobset.sigs.k8s.io/job-index", "subGroupCount": 2}
    request = {kind: job(kind).pod_sets()[-1].topology_request for kind in SAMPLES}

    assert to_dict(request["JobSet"]) == {"podIndexLabel": names.JOB_COMPLETION_INDEX_LABEL} | by_job
    assert to_dict(request["MPIJob"]) == {"podIndexLabel": "training.kubeflow.org/replica-index"}
    assert request["RayCluster"] is None


def test_what_kuberay_adds_is_charged_but_not_written_into_the_head():
    submitter, redis = {"cpu": 500, "memory": 200 * 2**20}, {"cpu": 200, "memory": 256 * 2**20}
    assert requests(job("RayJob")) == {"head": {}, "gpus": {GPU: 2}, "submitter": submitter}
    assert requests(job("RayCluster", gcsFaultToleranceOptions={}))["head"] == redis
    sidecar = job("RayJob", submissionMode="SidecarMode")
    assert requests(sidecar) == {"head": submitter, "gpus": {GPU: 2}}

    shapes = [Shape(decode_template(each.template), None) for each in sidecar.pod_sets()]
    shapes[0].template.spec.node_selector = {"pool": "a"}

    head = {"headGroupSpec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}}
    assert sidecar.start(shapes).body == {"spec": {"suspend": False, "rayClusterSpec": head}}


def test_a_job_that_gained_a_template_while_it_ran_still_loses_our_marks():
    pod = template(1) | {"metadata": {"annotations": {names.WORKLOAD_ANNOTATION: "w"}}}
    grown = job("JobSet", replicatedJobs=[replicated("a", 1, 1, pod), replicated("b", 1, 1, template(1))], suspend=True)

    patch = grown.restore([Shape(decode_template(b"{}"), None)])

    assert patch.body["spec"]["replicatedJobs"] == [replicated(name, 1, 1, template(1)) for name in "ab"]


def test_a_prebuilt_workload_is_not_that_of_a_child_with_the_same_labels():
    labels = {"labels": {names.PREBUILT_WORKLOAD_LABEL: "mine"}}
    owned = {"ownerReferences": [{"apiVersion": "ray.io/v1", "kind": "RayJob", "controller": True}]}

    assert job("RayJob", metadata=labels).workload_name == "mine"
    assert job("RayCluster", metadata=labels | owned).workload_name.startswith("raycluster-job-")


def test_a_variable_that_is_set_twice_keeps_its_last_value_in_the_workload():
    pod = template(1)
    pod["spec"]["containers"][0]["env"] = [{"name": name, "value": value} for name, value in ("a1", "b2", "a3")]

    [pod_set] = job("JobSet", replicatedJobs=[replicated("a", 1, 1, pod)]).pod_sets()

    assert list(samples.values(to_dict(pod_set), "value")) == ["2", "3"]


def test_a_launcher_that_is_a_node_counts_among_the_nodes(runtime):
    launcher, node = (
        replicated("launcher", 1, 1, template(0, "node"), "trainer"),
        replicated("node", 1, 1, template(0, "node")),
    )
    runtime |= samples.runtime(launcher, node, mpi={"runLauncherAsNode": True})

    assert job("TrainJob").counts() == [1, 3]
    assert requests(job("TrainJob")) == {"launcher": {GPU: 2}, "node": {GPU: 2}}


def test_a_train_job_and_its_patches_fill_in_the_runtime(runtime):
    pod = template(1, "node")
    pod["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    data = replicated("data", 3, 1, template(0, "dataset-initializer"), "dataset-initializer")
    runtime |= samples.runtime(data, replicated("node", 2, 1, pod, "trainer"), numNodes=3)
    change = {"nodeSelector": {"zone": "a"}, "containers": [{"name": "node", "env": [{"name": "N", "value": "3"}]}]}
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": change}}}}]
    train = job(
        "TrainJob",
        trainer={"image": "mine", "env": [{"name": "A", "value": "4"}]},
        initializer={"dataset": {"storageUri": "s3://data"}},
        runtimePatches=[{"manager": "me", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}],
    )

    data, node = (to_dict(each)["template"]["spec"] for each in train.pod_sets())

    assert train.counts() == [1, 3] and node["nodeSelector"] == {"zone": "a"}
    assert data["containers"][0]["env"] == [{"name": "STORAGE_URI", "value": "s3://data"}]
    [main] = node["containers"]
    assert main["image"] == "mine" and [each["name"] + each["value"] for each in main["env"]] == ["N3", "A4", "B2"]

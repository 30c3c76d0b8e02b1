"""What is refused, and what is warned about, in a Policy and in a job's `vez.dev` annotations."""

from typing import Any

import pytest

from vez.admin.sandbox.control_plane import DEFAULT_POLICY
from vez.api import manifests, times
from vez.api.meta import ObjectMeta
from vez.api.validation import Verdict, policies
from vez.workloads.jobs import review


def job(place: str, entries: dict[str, str]) -> dict[str, Any]:
    template = {"metadata": {"annotations": entries if place == "template" else {}}}
    return {"metadata": {"name": "job", place: entries}, "spec": {"template": template}}


def test_the_sandboxes_policy_has_no_problem_or_warning() -> None:
    [policy] = manifests.read(DEFAULT_POLICY)
    assert review("Policy", policy.body) == Verdict()


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"holds": {"after": "7d"}}, "spec.holds.after: '7d' is not a duration; write it like 90s"),
        ({"holds": {"maxIdle": "0s"}}, "spec.holds.maxIdle: '0s' is too short"),
        ({"defaultDuration": "9999999h"}, "spec.defaultDuration: '9999999h' is too long"),
        ({"preemption": {"minRunTime": "-1m"}}, 'spec.preemption.minRunTime: is "-1m"; make it 0s or longer'),
        ({"teamLabel": "t" * 64}, "spec.teamLabel:"),
        ({"holds": {"max": 17}}, "spec.holds.max: is 17"),
        ({"deadlines": {"urgentWithin": "-1h"}}, 'spec.deadlines.urgentWithin: is "-1h"; make it 0s or longer'),
        ({"order": {"maxLead": "1d"}}, "spec.order.maxLead: '1d' is not a duration"),
        ({"deadlines": {"maxHolds": -1}}, "spec.deadlines.maxHolds: is -1"),
    ],
)
def test_a_bad_value_in_a_policy_is_named(spec: dict[str, Any], problem: str) -> None:
    [found] = review("Policy", {"spec": spec}).problems
    assert found.startswith(problem)


def test_an_unknown_field_in_a_policy_is_named() -> None:
    assert review("Policy", {"spec": {"hold": {}}}) == Verdict([], ["spec.hold: unknown field; did you mean holds?"])


@pytest.mark.parametrize("kind", ["Job", "Workload"])
@pytest.mark.parametrize("key", ["vez.dev/expected-duration", "vez.dev/checkpoint-interval"])
@pytest.mark.parametrize("text", ["", "90", "1d", "0s", "-5m"])
def test_an_unusable_duration_is_refused_with_an_example(kind: str, key: str, text: str) -> None:
    [found] = review(kind, job("annotations", {key: text})).problems
    assert key in found and "1h30m" in found


@pytest.mark.parametrize(
    ("place", "key", "advice"),
    [
        ("annotations", "vez.dev/expected-durations", "did you mean vez.dev/expected-duration?"),
        ("annotations", "vez.dev/dead-line", "did you mean vez.dev/deadline?"),
        ("template", "vez.dev/deadline", "move it to metadata.annotations"),
        ("labels", "vez.dev/expected-duration", "move it to metadata.annotations"),
        ("template", "vez.dev/checkpoint-interval", "move it to metadata.annotations"),
    ],
)
def test_a_key_that_nothing_reads_draws_a_warning(place: str, key: str, advice: str) -> None:
    [found] = review("Job", job(place, {key: "1h"})).warnings
    assert key in found and advice in found


@pytest.mark.parametrize("kind", ["Job", "Workload"])
@pytest.mark.parametrize("key", ["vez.dev/deadline", "vez.dev/not-before"])
@pytest.mark.parametrize("text", ["", "tomorrow", "2d", "-5m", "2030-01-31", "2030-02-30T18:00:00Z"])
def test_an_unreadable_moment_is_refused_with_examples(kind: str, key: str, text: str) -> None:
    [found] = review(kind, job("annotations", {key: text})).problems
    assert key in found and "2030-01-31T18:00:00Z" in found and "90m" in found


NOON = "2030-01-31T12:00:00Z"


def moments(new: dict[str, str], old: dict[str, str] | None = None, waits: bool = True) -> list[str]:
    """The warnings at noon. A job that is updated was created at ten."""

    def metadata(entries: dict[str, str]) -> ObjectMeta:
        annotations = {f"vez.dev/{key}": text for key, text in entries.items()}
        return ObjectMeta(annotations=annotations, creation_timestamp="2030-01-31T10:00:00Z")

    verdict = Verdict()
    policies.check_moments(
        metadata(new), None if old is None else metadata(old), times.parse_time(NOON), waits, verdict
    )
    return verdict.warnings


@pytest.mark.parametrize(
    ("annotations", "warning"),
    [
        ({"deadline": "2030-01-31T12:30:00+01:00", "expected-duration": "1h"}, "which passed 30m0s ago"),
        ({"not-before": "2030-01-30T12:00:00Z"}, "which passed 24h0m0s ago"),
        ({"deadline": "1h", "expected-duration": "90m"}, "leaves 1h0m0s, but the job is expected to take 90m"),
        ({"deadline": "2h", "not-before": "1h", "expected-duration": "90m"}, "1h0m0s after vez.dev/not-before"),
        ({"deadline": "1h", "not-before": "2h"}, "is no later than vez.dev/not-before"),
    ],
)
def test_an_impossible_time_draws_one_warning(annotations: dict[str, str], warning: str) -> None:
    [found] = moments(annotations)
    assert warning in found


def test_consistent_times_draw_no_warning() -> None:
    assert moments({"deadline": "2h", "not-before": "30m", "expected-duration": "90m"}) == []
    assert moments({"deadline": "3h", "expected-duration": "2h"}, old={}, waits=False) == []


def test_in_an_update_a_duration_counts_from_the_creation_and_old_times_draw_no_warning() -> None:
    [found] = moments({"deadline": "90m", "not-before": "1m"}, old={"not-before": "1m"})
    assert found.endswith("which passed 30m0s ago; a duration counts from the job's creation")


def test_results_draw_a_warning_only_if_they_are_no_counts() -> None:
    good = {"vez.dev/results": "1200", "vez.dev/verified": "0", "vez.dev/result-unit": "images"}
    assert not review("Job", job("annotations", good)).warnings

    verdict = review("Job", job("annotations", good | {"vez.dev/results": "-1"}))
    assert not verdict.problems
    assert ["is not a count" in warning for warning in verdict.warnings] == [True]

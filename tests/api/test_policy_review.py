"""What is refused, and what is warned about, in a Policy and in a job's `vez.dev` annotations."""

from typing import Any

import pytest

from vez.api import manifests
from vez.api.review import Verdict, review
from vez.sandbox.control_plane import DEFAULT_POLICY


def job(place: str, entries: dict[str, str]) -> dict[str, Any]:
    template = {"metadata": {"annotations": entries if place == "template" else {}}}
    return {"metadata": {"name": "job", place: entries}, "spec": {"template": template}}


def test_the_sandboxes_policy_is_beyond_reproach() -> None:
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
        ("annotations", "vez.dev/deadline", "does not support deadlines"),
        ("labels", "vez.dev/expected-duration", "move it to metadata.annotations"),
        ("template", "vez.dev/checkpoint-interval", "move it to metadata.annotations"),
    ],
)
def test_a_key_that_nothing_reads_draws_a_warning(place: str, key: str, advice: str) -> None:
    [found] = review("Job", job(place, {key: "1h"})).warnings
    assert key in found and advice in found

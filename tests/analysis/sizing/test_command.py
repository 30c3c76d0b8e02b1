"""When there is no verdict, the targets, the serving side, the page and bad input."""

import json
from datetime import UTC, datetime

import pytest

from tests.analysis.loadtest.results import measured, save
from tests.analysis.sizing import planted
from tests.analysis.sizing.planted import DAY, HOUR, START, advise, run
from tests.simulation.replay.support import vez
from vez.api.errors import UserError
from vez.io import history, traces

FLEET = ("--nodes", 2, "--gpus-per-node", 8)


@pytest.fixture
def day(tmp_path):
    return planted.write_trace(tmp_path / "jobs.csv", planted.jobs(0, "<b>", 8, 20, days=1))


def refusal(report):
    assert report["verdict"]["action"] == "none"
    assert not any(option["fewest"] for option in report["options"])
    return " ".join(report["verdict"]["reasons"])


def sacct(path, wait):
    def date(seconds):
        return datetime.fromtimestamp(START + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")

    rows = [f"{n}|a|{date(n * 9000)}|{date(n * 9000 + wait)}|01:00:00|gres/gpu=8|COMPLETED" for n in range(70)]
    path.write_text("\n".join(["JobID|Account|Submit|Start|Elapsed|AllocTRES|State", *rows]))
    return path


def test_a_short_history_gets_its_causes_but_no_verdict(day):
    report = advise(day, *FLEET)
    assert "too short" in refusal(report)
    assert report["waiting"]["main_cause"] == "shortage"


@pytest.mark.slow
def test_a_sacct_export_is_held_against_its_own_start_times(tmp_path):
    close = advise(sacct(tmp_path / "sacct.txt", wait=60), *FLEET)
    assert (close["verdict"]["action"], close["match"]["jobs"]) == ("keep", 70)
    assert "too far from the record" in refusal(advise(sacct(tmp_path / "sacct.txt", wait=HOUR), *FLEET))
    assert "recorded waits miss" in refusal(advise(sacct(tmp_path / "sacct.txt", wait=60), *FLEET, "--mean-wait", "9s"))


@pytest.mark.parametrize(
    "text",
    [
        "job,submit,start,duration,gpus\n1,0,30,9,1\n2,50,40,9,1\n3,60,soon,9,1",
        "\n".join(f"{n} 0 {wait} 9 1" + " -1" * 13 for n, wait in ((1, 30), (2, -1), (3, -7))),
    ],
)
def test_a_start_that_makes_no_sense_is_unknown(tmp_path, text):
    (tmp_path / "jobs").write_text(text)
    trace = traces.read(tmp_path / "jobs", traces.Hints(waits=True))
    assert (len(trace.jobs), trace.waits) == (3, {"1": 30})


def test_a_history_that_is_mostly_gaps_gets_no_verdict(tmp_path):
    path = planted.plant(tmp_path / "vez.db", planted.jobs(0, "a", 8, 10), {"a": 24})
    with history.write(path) as writer:
        writer.put(
            [history.Watch(start=START, end=START + DAY), history.Watch(start=START + 5 * DAY, end=START + 8 * DAY)]
        )
    assert "Nothing was observed for 50%" in refusal(advise("--history", path))
    assert "observed" not in refusal(advise("--history", path, "--since", "3d"))


def test_jobs_that_still_wait_are_demand_too(tmp_path):
    path = planted.plant(tmp_path / "vez.db", planted.jobs(0, "a", 8, 10, days=1), {"a": 24})
    before = advise("--history", path)["trace"]["jobs"]
    with history.write(path) as writer:
        writer.put(job for job, _ in planted.jobs(0, "a", 8, 10, days=2)[before : before + 2])
    assert advise("--history", path)["trace"]["jobs"] == before + 2


@pytest.mark.slow
def test_a_request_for_nodes_is_replayed_and_priced(tmp_path):
    # Each morning three jobs take a whole node for an hour, so on two nodes one of them waits that long.
    path = tmp_path / "jobs.csv"
    path.write_text("\n".join(["job,submit,duration,gpus", *(f"j{n},{n // 3 * DAY},{HOUR},8" for n in range(51))]))
    printed = run(path, *FLEET, "--add-nodes", 1, "--gpu-price", 2).stdout
    assert "The request is for 1 more node (8 GPUs), at 11,680 a month." in printed
    assert "would still meet the targets, and the waiting would go from 136 to 0 GPU-hours." in printed


def test_the_help_puts_what_is_rarely_needed_last():
    text = run("--help").stdout.partition("The fleet:")[2]
    words = ("--nodes", "Targets:", "--p95-wait", "Output:", "--json", "How jobs behave:", "--checkpoint")
    assert sorted(words, key=text.index) == list(words)


def test_a_wait_needs_its_unit(day):
    assert "has no unit" in run(day, *FLEET, "--p95-wait", 4).stderr


def test_running_out_of_time_gives_no_verdict(day, tmp_path):
    report = advise(day, *FLEET, "--max-time", 0, "--html", tmp_path / "advice.html")
    assert "Time ran out" in refusal(report)
    assert (report["waiting"], report["finished"]) == (None, False)


@pytest.mark.slow
def test_a_target_that_no_fleet_meets_is_no_reason_to_buy(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text("\n".join(["submit,duration,gpus,deadline", *(f"{n}0000,900,8,{n}0100" for n in range(1, 62))]))
    verdict = advise(path, *FLEET, "--deadlines-met", 0.9)["verdict"]
    assert (verdict["action"], verdict["buy"]) == ("none", None)


def test_each_class_is_held_to_its_own_targets(tmp_path):
    path, objectives = tmp_path / "jobs.csv", tmp_path / "objectives.yaml"
    path.write_text("team,submit,duration,gpus\na,0,3600,16\nb,600,600,16")
    targets = {"wait": "10m", "latency": "1h"}
    classes = [{"name": team, "owner": "ml", "match": {"team": team}, "targets": targets} for team in "abc"]
    objectives.write_text(json.dumps({"version": 1, "jobs": classes}))
    report = advise(path, *FLEET, "--objectives", objectives)
    of_b = [each["status"] for each in report["objectives"] if each["name"] == "b"]
    assert of_b == ["undeclared", "met", "missed", "undeclared", "undeclared"]
    found = report["options"][0]["targets"]
    assert [(each["value"], each["status"]) for each in found] == [
        *((0, "met"), (3600, "met")),
        *((3000, "missed"), (3600, "met")),
        *((None, "unknown"), (None, "unknown")),
    ]


def test_the_cheaper_model_must_still_meet_the_quality_target(day, tmp_path):
    results = {
        "large": measured(10, quality=0.95, gpus=4, price=2),
        "tiny": measured(50, quality=0.6, gpus=1, price=2),
        "small": measured(20, quality=0.91, gpus=1, price=2),
    }
    service = {"name": "chat", "owner": "ml", "model": results["large"].result.model, "targets": {"quality": 0.9}}
    (tmp_path / "objectives.yaml").write_text(json.dumps({"version": 1, "services": [service]}))
    files = [word for path in save(tmp_path, **results) for word in ("--capacity", path)]
    report = advise(day, *FLEET, *files, "--peak", 50, "--gpu-price", 9, "--objectives", tmp_path / "objectives.yaml")
    [chat], quality = report["serving"], report["objectives"][0]
    assert (quality["value"], quality["status"], quality["estimate"]) == (0.95, "met", True)
    assert [(way["replicas"], way["misses"]) for way in chat["ways"]] == [(6, None), (2, "quality"), (3, None)]
    assert (chat["cheapest"], chat["gpus_freed"]) == (chat["ways"][2]["name"], 21)
    assert chat["monthly_saving"] == pytest.approx(21 * 2 * 730)


def test_the_page_and_the_terminal_say_the_same_and_names_stay_text(tmp_path):
    trace, page = sacct(tmp_path / "<i>.txt", wait=0), tmp_path / "advice.html"
    printed = run(trace, *FLEET, "--html", page).stdout
    for said in ("Buy nothing", "Why the queue grew", "close to the record", "--nodes 1 --gpus-per-node 8"):
        assert said in printed
        assert said in page.read_text()
    assert "<i>" not in page.read_text()


@pytest.mark.slow
def test_many_jobs_are_replayed_in_processes(tmp_path):
    trace = planted.write_trace(tmp_path / "jobs.csv", planted.jobs(0, "a", 1, 8, days=1, hours=0.19))
    done = vez("advise", trace, *FLEET, "--json")
    assert (done.returncode, json.loads(done.stdout)["options"][0]["met"]) == (1, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--history", "vez.db"), "one of a trace, --history"),
        (("--speed", "h100=2"), 'no flavor "h100"'),
        (("--critical-wait", "1h"), "--critical-gpus"),
        (("--deadlines-met", "0.9"), "no job has a deadline"),
        (("--add-nodes", "four"), "write it like 4"),
        (("--add-nodes", "h100=4"), "FLAVOR=4 with shared"),
        (("--peak", "3"), "add --capacity"),
        (("--save-replays", "."), "is not empty"),
        (("--html", "jobs.csv"), "already reads"),
    ],
)
def test_bad_input_names_the_fix(day, flags, message, monkeypatch):
    monkeypatch.chdir(day.parent)
    with pytest.raises(UserError, match=message):
        run(day, *FLEET, *flags)


@pytest.mark.slow
def test_it_says_what_marking_the_jobs_would_save(tmp_path):
    """Each day two long jobs fill two nodes, and short ones come while they run."""
    long = [f"{day * DAY},{20 * HOUR},8" for day in range(10) for _ in range(2)]
    short = [f"{day * DAY + hour * HOUR},300,8" for day in range(10) for hour in range(1, 9)]
    (tmp_path / "jobs.csv").write_text(
        "\n".join(["submit,duration,gpus,time_limit", *(f"{row},{row.split(',')[1]}" for row in long + short)])
    )
    arguments = tmp_path / "jobs.csv", *FLEET, "--time-unit", "s"
    report = advise(*arguments)
    [plain], [marked] = report["options"][-1]["fewest"], report["turns"]["fewest"]
    assert (plain["nodes"], marked["nodes"]) == (3, 2)
    assert json.loads(vez(*marked["confirm"][0].split()[1:], "--json").stdout)["mean_wait_h"] < 1
    assert "would save 8 GPUs" in " ".join(vez("advise", *arguments).stdout.split())

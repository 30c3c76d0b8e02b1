import gzip
from datetime import UTC, datetime

import pytest

from vez.api.errors import UserError
from vez.io import traces
from vez.io.traces import Hints, TraceJob, synthetic, team_nodes, text
from vez.io.traces.writing import write_trace

OURS = """job,team,user,submit,duration,pods,gpus_per_pod,priority,time_limit,deadline
b,speech,josé,120,12500,2,8,100,,
a,vision,ana,0,3600.5,1,4,0,7200,9000
"""
JOBS = [
    TraceJob("a", "vision", 0, 3600.5, 1, 4, 0, "ana", 7200, 9000),
    TraceJob("b", "speech", 120, 12500, 2, 8, 100, "josé"),
]
SACCT = """JobID|JobName|Account|User|Submit|Start|Elapsed|Timelimit|NNodes|AllocTRES|State|Priority
1|"odd|lab|ana|2024-03-14T13:00:00|2024-03-14T13:05:00|1-02:00:00|2-00:00:00|2|gres/gpu:a100=8,gres/gpu=8|TIMEOUT|981
1.batch|batch|lab||2024-03-14T13:05:00|2024-03-14T13:05:00|1-02:00:00||1|cpu=8,gres/gpu=4|CANCELLED|
2_7|x|lab|bo|2024-03-14T14:00:00|2024-03-14T14:00:00|10:30|UNLIMITED|1|gres/gpu:t4=1,gres/gpumem=9G|FAILED|12
3|x|lab|bo|2024-03-14T15:00:00|2024-03-14T15:00:00|01:00:00|04:00:00|1|gres/gpu=1|RUNNING|12
4|x|lab|bo|2024-03-14T15:00:00|None|00:00:00|04:00:00|1||CANCELLED by 7|12
5|x|lab|bo|2024-03-14T15:00:00|2024-03-14T15:00:00|00:01:00|04:00:00|3|cpu=4|COMPLETED|12
6.0|x|lab||2024-03-14T15:00:00|2024-03-14T15:00:00|00:01:00||1|gres/gpu=1|COMPLETED|
"""
SWF = """; Computer: made up
1 0 5 600 16 -1 -1 16 1800 -1 1 7 3 -1 0 -1 -1 -1
2 60 5 30 -1 -1 -1 2 -1 -1 1 -1 -1 -1 0 -1 -1 -1
3 90 5 -1 4 -1 -1 4 1800 -1 5 7 3 -1 0 -1 -1 -1
4 95 5
"""
MOMENT = datetime(2024, 3, 14, 13, 0, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content, **hints):
        (tmp_path / "jobs").write_bytes(content if isinstance(content, bytes) else content.encode())
        return traces.read(tmp_path / "jobs", Hints(**hints))

    return read


SAVED = {
    "plain": OURS,
    "gzip": gzip.compress(OURS.encode()),
    "bom and crlf": "\ufeff" + OURS.replace("\n", "\r\n"),
    "utf-16 with tabs": OURS.replace(",", "\t").encode("utf-16"),
    "windows-1252": OURS.encode("cp1252"),
    "semicolons and decimal commas": OURS.replace(",", ";").replace(".", ",").replace("12500", "12.500"),
    "thousands": OURS.replace("12500", '"12,500"'),
    "header case": OURS.replace("gpus_per_pod", " GPUs per Pod ").replace("job,", "JOB,"),
    "title, comments and blank rows": "Jobs, by team\n# exported\n\n" + OURS.replace("\na,", "\n,,,\n# note\n\na,"),
    "two files joined": OURS.replace("\na,", f"\n{OURS.splitlines()[0]}\na,"),
    "spelt durations": OURS.replace("12500", "03:28:20").replace("7200", "2h"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(read, form):
    trace = read(SAVED[form])
    assert (trace.jobs, trace.skipped, trace.notes) == (JOBS, [], [])


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14T13:00:00Z",
        "2024-03-14 15:00:00+02:00",
        "2024/03/14 13:00 UTC",
        "14.03.2024 13:00",
        "14/3/24 13:00",
        "3/14/2024 1:00 PM",
        "14 Mar 2024 13:00",
        "1710421200",
        "1710421200000",
        "1710421200000000000",
    ],
)
def test_spellings_of_a_moment(read, spelling):
    assert read(f"submit,duration,gpus\n{spelling},60,1").jobs[0].submit == MOMENT


def test_other_columns_are_guessed_and_the_guess_is_told(read):
    header = "job_id,tenant,submit_time,Run Time (min),num_gpus,colour"
    trace = read(f"{header}\n7,x,5000000,2,16,red\n8,x,2000000000000,1,9,red")
    assert trace.jobs == [TraceJob("7", "x", 5, 120, 2, 8), TraceJob("8", "x", 2e6, 60, 2, 5)]
    notes = "\n".join(trace.notes)
    assert all(each in notes for each in ('team from "tenant"', '"colour"', "microseconds", "rounded up"))


def test_columns_can_be_named_and_a_duration_can_come_from_start_and_end(read):
    named = {"submit": "When", "gpus": "cards", "priority": ""}
    assert read("when,start,end,cards,priority\n1,10,70,2,x", columns=named).jobs == [TraceJob("1", "all", 1, 60, 1, 2)]


@pytest.mark.parametrize("delimiter", ["|", "|#", ";"])
def test_sacct(read, delimiter):
    trace = read(SACCT.replace("|", delimiter) if delimiter != ";" else SACCT.replace("|", ";").replace('"', ""))
    assert trace.jobs == [
        TraceJob("1", "lab", MOMENT, 26 * 3600, 2, 4, 0, "ana", 48 * 3600),
        TraceJob("2_7", "lab", MOMENT + 3600, 630, 1, 1, 0, "bo"),
    ]
    causes = [each.cause.split()[:2] for each in trace.skipped]
    assert causes == [["not", "finished,"], ["cancelled", "before"], ["no", "GPUs;"], ["a", "step"]]


def test_swf(read):
    trace = read(SWF)
    assert trace.jobs == [TraceJob("1", "3", 0, 600, 2, 8, 0, "7", 1800), TraceJob("2", "all", 60, 30, 1, 2)]
    assert [each.first_line for each in trace.skipped] == [4, 5]


@pytest.mark.parametrize(("content", "pods"), [(SWF, [16, 2]), (SACCT, [2, 1, 3])], ids=["swf", "sacct"])
def test_sizes_may_count_whole_nodes(read, content, pods):
    jobs = read(content, size_unit="nodes", gpus_per_node=4).jobs
    assert [(job.pods, job.gpus_per_pod) for job in jobs] == [(each, 4) for each in pods]


def test_unusable_rows_are_counted_by_cause(read):
    rows = [
        "a,0,5,1",
        "b,0,soon,1",
        "c,0,inf,1",
        "d,0,-5,1",
        "e,0,5,0",
        "a,0,5,1",
        "f,,5,1",
        "g,0,5,1,1",
        "Total,0,9,9",
    ]
    trace = read("\n".join(["job,submit,duration,gpus", *rows, "a,1,5,1", "\x1b[2J,2,5,1"]))
    assert [job.name for job in trace.jobs] == ["a", "a#2", " [2J"]
    assert [(each.rows, each.first_line) for each in trace.skipped] == [(2, 3), *((1, line) for line in range(5, 11))]
    assert str(trace.skipped[0]).startswith('2 rows (first at line 3: "soon"): duration is not a duration')


@pytest.mark.parametrize(
    ("row", "message", "hints", "submit"),
    [
        ("01/02/1970;5;1", r'jobs:2: in "01/02/1970" .* --date-order', {"date_order": "mdy"}, 86400),
        ("1.234;5;1", r'jobs:2: "1.234" could be 1.234 or 1234.* --decimal', {"decimal": ","}, 1234),
        ("45000.5;5;1", "spreadsheet's days .* --time-unit", {"time_unit": "d"}, 45000.5 * 86400),
        ("2000;5;1\n9000000000;5;1", "more than ten years.* --time-unit", {"time_unit": "ms"}, 2),
    ],
)
def test_an_ambiguity_is_named_with_the_flag_that_settles_it(read, row, message, hints, submit):
    content = f"submit;duration;gpus\n{row}"
    with pytest.raises(UserError, match=message):
        read(content)
    assert read(content, **hints).jobs[0].submit == submit


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (OURS.splitlines()[0], "has no job to replay"),
        ("job,duration,gpus\na,1,1", "jobs:1: no column for submit .* --column submit=NAME"),
        ("submit,runtime,elapsed,gpus\n1,1,1,1", '"runtime" and "elapsed" could both be duration'),
        ("submit,duration,gpus\n13:00 CST,1,1", "submit is not a time"),
        (OURS.replace("speech", '"speech'), "jobs:2: is not CSV"),
        (SACCT.split("\n", 1)[1], "without a header.* sacct --allusers"),
        (SACCT.replace("Submit", "Eligible"), "has no Submit column"),
        ("JobID   State\n------ ------\n1  COMPLETED", "layout for the screen"),
        (gzip.compress(OURS.encode(), mtime=0)[:-9], "damaged or incomplete"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
        ('{"job": 1}', "is JSON"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_a_file_that_cannot_be_read_gets_one_line(read, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(content)
    assert "\n" not in str(refusal.value)


def test_the_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(text, "TABLE", text.TABLE._replace(size=2**20))
    with pytest.raises(UserError, match="more than 1 MiB"):
        read(gzip.compress(b" \n" * 2**20))


def test_team_nodes(tmp_path):
    path = tmp_path / "nodes.csv"
    path.write_text("Our fleet\nTeam;Nodes\na;3\n\nb;1\n")
    assert team_nodes.read(path, ["a"]) == {"a": 3, "b": 1}
    with pytest.raises(UserError, match='lacks the trace\'s team "c"'):
        team_nodes.read(path, ["a", "c"])
    path.write_text("a,3\nb,many\n")
    with pytest.raises(UserError, match=r'nodes\.csv:2: "many" is not a number of nodes'):
        team_nodes.read(path, ["a"])


def test_the_generator_is_seeded_fills_its_fleet_and_survives_a_file(tmp_path):
    trace = synthetic.generate(seed=1)
    assert len(trace.teams) == 40
    assert sum(job.gpus * job.duration for job in trace.jobs) / (10_000 * 7 * 86400) == pytest.approx(1.05, abs=0.05)
    assert {job.priority for job in trace.jobs} == {0, 100}

    small = synthetic.generate(1, nodes=8)
    assert small == synthetic.generate(1, nodes=8) != synthetic.generate(2, nodes=8)
    write_trace(tmp_path / "made.csv", small)
    again = traces.read(tmp_path / "made.csv")
    assert (again.jobs, again.synthetic) == (small.jobs, True)


def test_a_column_marks_jobs_as_interruptible(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text("job,submit,duration,gpus,Interruptible\na,0,9,1,TRUE\nb,1,9,1,\nc,2,9,1,no\nd,3,9,1,1\n")
    assert [job.interruptible for job in traces.read(path, traces.Hints(8)).jobs] == [True, False, False, True]

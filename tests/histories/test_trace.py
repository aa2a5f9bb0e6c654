"""`duraspec trace`: one history gives one verdict, however it was saved."""

import csv
import gzip
import json
import tracemalloc
from datetime import datetime

import pytest

from duraspec.core import DuraspecError
from duraspec.histories import Order, check_history
from tests.support import ROOT, duraspec, shared_vectors

SAMPLE = (ROOT / "examples" / "deliveries.csv").read_text()
HEADER, *LINES = SAMPLE.splitlines()
ROWS = list(csv.DictReader(SAMPLE.splitlines()))


def life(*states):
    return "key,state\n" + "".join(f"a,{state}\n" for state in states)


def with_times(spell):
    moments = (datetime.fromisoformat(row["time"]) for row in ROWS)
    rows = (
        f"{row['key']},{row['state']},{spell(at)}" for row, at in zip(ROWS, moments, strict=True)
    )
    return "\n".join([HEADER, *rows])


SAVED = {
    "as it is": SAMPLE,
    "semicolons": SAMPLE.replace(",", ";"),
    "tabs": SAMPLE.replace(",", "\t"),
    "spaces after commas": SAMPLE.replace(",", ", "),
    "mark and crlf": SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": SAMPLE.encode("utf-16"),
    "gzip": gzip.compress(SAMPLE.encode()),
    "other case": SAMPLE.replace(HEADER, "Key,STATE,Time").replace("retry_s", "RetryS"),
    "hyphens": SAMPLE.replace("retry_s", "retry-s"),
    "titles and empty rows": "Export, March\n\n" + SAMPLE.replace("Z\n", "Z\n,,\n\n"),
    "two exports joined": "\n".join([HEADER, *LINES[:5], HEADER, *LINES[5:]]),
    "psql": "\n".join([HEADER, "---+---+---", *LINES, "(12 rows)"]).replace(",", " | "),
    "newest first": "\n".join([HEADER, *reversed(LINES)]),
    "grouped by key": "\n".join([HEADER, *sorted(LINES, key=lambda line: line[:7])]),
    "epoch seconds": with_times(lambda at: at.timestamp()),
    "epoch milliseconds": with_times(lambda at: int(at.timestamp() * 1000)),
    "sql times": with_times(lambda at: f"{at:%Y-%m-%d %H:%M:%S}+00"),
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "json list": json.dumps(ROWS, indent=2),
    "wrapped json list": json.dumps({"count": 12, "rows": ROWS}),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_findings(check, form):
    report = check(SAVED[form])
    found = [(move.key, move.source, move.target) for move in report.illegal]
    assert found == [("order-2", "acknowledged", "retry_scheduled")]
    assert [each.key for each in report.unfinished] == ["order-1", "order-2"]
    assert (report.rows, report.keys) == (12, 3)


@pytest.mark.parametrize(
    ("form", "line"), [("newest first", 4), ("json lines", 10), ("json list", 47)]
)
def test_a_finding_names_the_line_in_the_file(check, form, line):
    assert check(SAVED[form]).illegal[0].line == line


def test_times_in_different_zones_are_ordered_as_instants(check):
    rows = "key,state,time\na,claimed,2026-01-01T09:00-01:00\na,queued,2026-01-01T11:00+02:00\n"
    assert check(rows).verdict == "held"


def test_an_unfinished_record_alone_is_no_failure_and_an_empty_file_is_no_pass(check):
    assert check(life("queued", "claimed")).verdict == "held"
    assert [check(empty).verdict for empty in ("", "key,state\n", "[]")] == ["inconclusive"] * 3


@pytest.mark.parametrize(
    ("states", "options"),
    [
        (("claimed", "attempting"), {"mid_life": True}),
        (("queued", "attempting", "acknowledged"), {"unlogged": 1}),
        (("queued", "queued", "claimed"), {"repeats": True}),
    ],
)
def test_an_option_allows_what_is_otherwise_illegal(check, states, options):
    assert check(life(*states)).verdict == "violated"
    assert check(life(*states), **options).verdict == "held"


def test_unlogged_steps_are_counted_and_warned_about_when_they_allow_everything(check, tmp_path):
    assert check(life("queued", "acknowledged"), unlogged=1).verdict == "violated"
    assert "every move legal" in check(life("queued"), unlogged=9).warnings[0]
    (tmp_path / "door.toml").write_text(
        'states = ["shut", "ajar"]\ninitial = "shut"\nfinal = ["shut"]\n'
        'edges = [{from = "shut", on = "push", to = "ajar"},'
        '{from = "ajar", on = "pull", to = "shut"}]'
    )
    report = check(life("shut", "shut"), str(tmp_path / "door.toml"), unlogged=1)
    assert report.verdict == "inconclusive"


def test_other_columns_and_state_names_can_be_given(check):
    rows = [{"job": {"id": 7}, "status": each} for each in ("NEW", "noise", "Locked")]
    names = {"new": "queued", "locked": "claimed", "noise": ""}
    report = check(json.dumps(rows), key="job.id", state="status", names=names)
    assert [(each.key, each.state) for each in report.unfinished] == [("7", "claimed")]


def test_from_and_to_columns_must_join_up(check):
    rows = "key,from,to\na,,queued\na,queued,claimed\na,queued,claimed\nb,claimed,attempting\n"
    assert [move.line for move in check(rows).illegal] == [4, 5]
    assert [move.line for move in check(rows, mid_life=True).illegal] == [4]


TIED = "key,state,time,n\na,claimed,2,10\na,queued,1,8\na,acknowledged,3,11\na,attempting,2,11\n"
BACKWARDS = life("attempting", "claimed", "queued")
LOCAL = "key,state,time\na,claimed,01/02/2026\na,queued,02/01/2026\n"


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (TIED, "history:5: .*same time as on line 2.*--tie", {"tie": "n"}),
        (BACKWARDS, "no time column.*--order", {"order": Order.NEWEST_FIRST}),
        (LOCAL, "history:2: .*01/02/2026.*--time-format", {"time_format": "%d/%m/%Y"}),
        (life("new"), "history:2: 'new' is not one of.*--map", {"names": {"new": "queued"}}),
        ("id,state\na,queued", "history:1: no column 'key' among: id, state.*--key", {"key": "id"}),
    ],
)
def test_what_is_ambiguous_is_named_with_the_option_that_settles_it(
    check, content, message, remedy
):
    with pytest.raises(DuraspecError, match=message):
        check(content)
    assert check(content, **remedy).verdict == "held"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("key,state,state\na,queued,queued", ":1: 2 columns are called 'state'"),
        ("key,state\na,queued,extra", ":2: 3 cells, but 2 columns"),
        ("key,state\n,queued", ":2: the key is empty"),
        ('key,state\n"a,queued\nb,queued', ":2: a quoted cell is broken"),
        ("key,state,time\na,queued,2026-01-01\na,claimed,2026-01-02T00:00Z", ":3: .*time zone"),
        ('{"key":"a","state":"queued"}\n{"key":', ":2: not JSON"),
        ('[{"key":"a","state":"queued"}', "ends inside its list"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_by_line(check, content, message):
    with pytest.raises(DuraspecError, match=message):
        check(content)


def test_memory_follows_the_keys_and_not_the_rows(tmp_path):
    def peak(rounds):
        states = ["queued", *["claimed", "attempting", "retry_scheduled"] * rounds]
        rows = (f"a,{state},{time}\n" for time, state in enumerate(states))
        (tmp_path / "long.csv").write_text("key,state,time\n" + "".join(rows))
        tracemalloc.start()
        assert check_history("outbox", tmp_path / "long.csv").verdict == "held"
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    def least_peak(rounds):
        """Whatever else the process allocates is traced too, but would not recur in every run."""
        return min(peak(rounds) for _ in range(3))

    peak(1)
    assert least_peak(10_000) < least_peak(1_000) + 100_000


def test_full_steps_are_checked_field_by_field(check):
    recorded = shared_vectors("outbox.jsonl").read_text()
    assert check(recorded).verdict == "held"
    altered = check(recorded.replace('"reason":"not_due"', '"reason":"not_waiting"'))
    assert 'reason: recorded "not_waiting", specified "not_due"' in altered.illegal[0].problem


def test_the_command_prints_the_move_and_its_alternatives_as_text(tmp_path):
    rows = "key,state\n\x1b[2J,queued\n\x1b[2J,acknowledged\n"
    finished = duraspec(
        "trace", "outbox", "/dev/stdin", "--json", tmp_path / "out.json", input=rows
    )
    assert finished.returncode == 1
    assert finished.stdout.splitlines() == [
        r"/dev/stdin:3: key \x1b[2J: acknowledged cannot follow queued (line 2)",
        "  legal after queued: claimed, cancelled",
        "violated: 1 illegal move; 2 rows, 1 key, 0 unfinished",
    ]
    assert json.loads((tmp_path / "out.json").read_text())["illegal_count"] == 1


@pytest.mark.parametrize("ends", [("", ""), ("[\n", "\n]")])
def test_title_rows_may_stand_above_json_too(check, ends):
    rows = "\n".join(json.dumps({"key": "a", "state": each}) for each in ("queued", "rejected"))
    report = check("Export of 2 March\n------\n" + rows.join(ends))
    assert [move.line for move in report.illegal] == [5 if ends[0] else 4]

"""Column types, writes and the row mapping behave alike on every database."""

from dataclasses import replace

import pytest
from sqlalchemy import BigInteger, Boolean, Column, select

from duraspec.core import Data, frozen
from duraspec.sql import CorruptRowError
from duraspec.sql._rows import RowMapping
from duraspec.sql._schema._builder import Schema
from duraspec.sql._types import JsonText, Key, Text, Unsigned

KEYS = ["\0", "\0\0", "\0a", "\1", "\1\1", "\1\2", "\1\3d800", "\2", "KEY", "key", "key\0", "key "]
KEYS += ["kéy", "%s'\"\\:x", "\uffff", "😀", "\0" * 256]


@frozen
class Place:
    city: str
    street: str | None = None


@frozen
class Thing:
    key: str
    version: int
    note: str | None = None
    big: int | None = None
    flag: bool | None = None
    data: Data | None = None
    place: Place | None = None


@pytest.fixture
def things(database):
    table = Schema(database.prefix).table(
        "things",
        Column("key", Key(), primary_key=True),
        Column("version", BigInteger, nullable=False),
        Column("note", Text),
        Column("big", Unsigned),
        Column("flag", Boolean),
        Column("data", JsonText),
        Column("city", Key()),
    )
    table.create(database.engine)
    yield RowMapping(Thing, table, paths={"city": "place.city"}, check=lambda it: it.version >= 0)
    table.drop(database.engine)


def stored(database, things):
    query = select(things.table).order_by(things.table.c.key)
    return things.sound_records(database._backend.run(lambda each: each.rows(query)))


def test_awkward_values_round_trip_and_keys_sort_by_bytes(database, things):
    data = Data.of({"id": 9007199254740993, "\0": [1.0, "\ud800"]})
    first = [Thing(key, 0, key + "\ud800", 2**64 - 1, True, data, Place(key)) for key in KEYS]
    first.sort(key=lambda thing: thing.key.encode())
    run = database._backend.run
    run(lambda each: each.insert(things.table, [things.row(thing) for thing in first[::-1]]))
    assert stored(database, things) == first

    second = [replace(thing, note="\udc00" + thing.key, big=2**63, place=None) for thing in first]
    rows = [things.row(thing, expected_version=0) for thing in second]
    assert all(run(lambda each: each.update_many(things.table, rows, expect=("version",))))
    assert stored(database, things) == second


def test_a_batch_writes_only_the_rows_that_are_as_expected(database, things):
    run = database._backend.run
    run(lambda each: each.insert(things.table, [things.row(Thing(key, 1)) for key in "ab"]))
    versions = {"a": 0, "b": 1, "missing": 1}
    rows = [{"key": key, "version": 2, "expected_version": old} for key, old in versions.items()]
    matched = run(lambda each: each.update_many(things.table, rows, expect=("version",)))
    assert matched == [False, True, False]
    assert stored(database, things) == [Thing("a", 1), Thing("b", 2)]


def test_a_batch_may_expect_nulls_and_awkward_text(database, things):
    run, notes = database._backend.run, {"a": None, "b": "\0", "c": "C"}
    first = [things.row(Thing(key, 1, note)) for key, note in notes.items()]
    run(lambda each: each.insert(things.table, first))

    def update(expected):
        rows = [{"key": key, "version": 2, "expected_note": expected[key]} for key in notes]
        return run(lambda each: each.update_many(things.table, rows, expect=("note",)))

    assert update(notes) == [True] * 3
    assert update({"a": "", "b": None, "c": "c"}) == [False] * 3


def test_insert_if_absent_keeps_the_first_row(database, things):
    def operation(transaction):
        rows = [things.row(each) for each in (Thing("a", 1), Thing("a", 2), Thing("b", 3))]
        inserted = [transaction.insert_if_absent(things.table, row) for row in rows]
        return inserted, transaction.lock_or_create(things.table, rows[1])["version"]

    assert database._backend.run(operation) == ([True, False, True], 1)


def test_a_corrupt_row_is_named_and_passed_over(database, things, caplog):
    rows = [things.row(Thing(key, 1)) for key in "abc"]
    rows[0]["data"], rows[1]["version"] = "{", -1
    database._backend.run(lambda each: each.insert(things.table, rows))
    assert stored(database, things) == [Thing("c", 1)]
    assert "('a',)" in caplog.text
    with pytest.raises(CorruptRowError) as raised:
        things.record(rows[1])
    assert raised.value.key == ("b",)
    with pytest.raises(LookupError, match="no column for place"):
        things.row(Thing("a", 1, place=Place("Oslo", "Storgata")))


def test_the_audit_trail_is_read_in_pages(database):
    def act(transaction):
        for subject in "aba":
            transaction.audit("outbox", "shop", subject, "retry", at=5, actor="ada", details=[1])

    database._backend.run(act)
    (first,) = database.audit_trail(subject="a", limit=1)
    assert (first.at, first.actor, first.action, first.details) == (5, "ada", "retry", Data("[1]"))
    assert [entry.subject for entry in database.audit_trail(after=first.number)] == ["b", "a"]

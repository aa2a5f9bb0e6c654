"""Vector files as people save them, and the messages for those that cannot be read."""

import gzip

import pytest

from duraspec.wire import WireError, _reading, case_line, parse_json, read_cases

LINE = (
    '{"machine":"outbox","name":"caf\N{LATIN SMALL LETTER E WITH ACUTE}\N{LINE SEPARATOR}",'
    '"function":"retry_backoff","input":{},"expect":{"ok":true,"value":18446744073709551615}}'
)


@pytest.mark.parametrize(
    "content",
    [
        LINE.encode(),
        f"{LINE}\r\n\r\n".encode("utf-8-sig"),
        f"{LINE}\r\n".encode("utf-16"),
        gzip.compress(LINE.encode()),
    ],
    ids=["plain", "mark-and-crlf", "utf-16", "gzip"],
)
def test_other_encodings_give_the_same_case(tmp_path, content):
    (tmp_path / "cases").write_bytes(content)
    [(number, case)] = read_cases(tmp_path / "cases")
    assert number == 1
    assert parse_json(case_line(case)) == parse_json(LINE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a"', "not JSON"),
        ("{", "a case should be a JSON object, whole on one line"),
        ("[", "a case should be a JSON object, whole on one line"),
        ("7", "a case should be a JSON object"),
        ('{"machine":"outbox","name":"a"}', "steps: Field required"),
        (LINE.replace("true", '"yes"'), "expect: ok should be true or false"),
        (LINE.replace("{}", '{"a":NaN}'), "not JSON: NaN is not a finite number"),
        (LINE.replace("{}", '{"a":1e999}'), "not JSON: 1e999 is not a finite number"),
        ("[" * 300 + "]" * 300, "nested more than 200 deep"),
        ("[" * 1_000_000, "nested more than 200 deep"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, message):
    (tmp_path / "cases").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(WireError, match=f"cases:2: {message}"):
        list(read_cases(tmp_path / "cases"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"caf\xe9", "not UTF-8"),
        (gzip.compress(b"{}")[:-9], "ended before"),
        (None, "No such file"),
    ],
    ids=["latin-1", "cut-off-gzip", "missing"],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "cases").write_bytes(content)
    with pytest.raises(WireError, match=f"cases: .*{message}"):
        list(read_cases(tmp_path / "cases"))


def test_a_line_has_a_limit_that_counts_its_line_feed(tmp_path, monkeypatch):
    monkeypatch.setattr(_reading, "MAX_LINE_CHARACTERS", len(LINE) + 1)
    (tmp_path / "cases").write_text(f"{LINE}\n{LINE} \n")
    with pytest.raises(WireError, match=f"cases:2: longer than {len(LINE) + 1} characters"):
        list(read_cases(tmp_path / "cases"))


def test_json_is_nested_up_to_200_deep():
    deepest = '{"a":[' * 100 + "0" + "]}" * 100
    assert parse_json(deepest.replace("0", '"[{"'))
    with pytest.raises(WireError, match="nested more than 200 deep"):
        parse_json(f"[{deepest}]")


@pytest.mark.parametrize(("text", "place"), [("[1,]\n", "at column"), ("[1,\n]", "at line")])
def test_an_error_names_its_line_if_there_are_several(text, place):
    with pytest.raises(WireError, match=place):
        parse_json(text)

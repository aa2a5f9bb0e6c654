"""The recorded vectors, and what they leave out: profiles, destinations and headers."""

import json
from dataclasses import replace

import pytest

from duraspec import completion
from duraspec.completion import LEDGENCE, NEUTRAL, Kind, Reason, Scope, Target
from duraspec.core import DuraspecError, Rejected
from tests.support.vectors import replay_shared

SCOPE = Scope("acme", "shop")
EXECUTION = completion.Execution(SCOPE, Target(Kind.WORKFLOW, "a/b"), "failed", 1_120)
ENTRY = {"scope": {"tenant_id": "a", "namespace": "b"}, "destination": "hook", "url": "http://h/"}


def test_every_recorded_case_passes():
    passed, failed = replay_shared("completion.jsonl")
    assert failed == {}
    assert len(passed) == 1_274


def test_a_neutral_event_names_no_vendor_and_is_no_event_of_another_profile():
    event = completion.build_event(EXECUTION, NEUTRAL)
    assert event.value == {
        "specversion": "1.0",
        "id": "evt_workflow_completed_a/b",
        "source": "urn:duraspec:completion",
        "type": "duraspec.workflow.completed.v1",
        "subject": "workflows/a/b",
        "time": "1970-01-01T00:00:01.12Z",
        "dstenantid": "acme",
        "dsnamespace": "shop",
        "dsstate": "failed",
        "dsworkflowid": "a/b",
        "dsresultref": "/results?tenant_id=acme&namespace=shop&kind=workflow&id=a%2Fb",
    }
    assert completion.validate_event(event, LEDGENCE) == Rejected(Reason.UNKNOWN_ATTRIBUTE)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("source", ""),
        ("attribute_prefix", "Ds"),
        ("attribute_prefix", "trace"),
        ("result_path", "/{id.__class__}"),
        ("header_prefix", "a\r\nb"),
    ],
)
def test_a_faulty_profile_is_refused_by_its_field(field, value):
    with pytest.raises(DuraspecError, match=f"profile.{field}"):
        replace(NEUTRAL, **{field: value})


@pytest.mark.parametrize(
    ("url", "normal"),
    [
        ("HTTP://Example.test:80", "http://example.test/"),
        ("https://example.test:443/a/../b/./c d?x=é", "https://example.test/b/c%20d?x=%C3%A9"),
        ("http://[0:0::1]:8080/?", "http://[::1]:8080/?"),
    ],
)
def test_spellings_of_one_url_give_one_binding(url, normal):
    destination = completion.http_destination(SCOPE, "hook", url)
    assert destination.binding == f'{{"kind":"http","url":"{normal}"}}'
    assert completion.destination_url(destination) == normal


@pytest.mark.parametrize(
    "url",
    [
        *("ftp://h/secret", "http:///secret", "http://u:secret@h/", "http://h/#secret"),
        *(" http://h/secret", "http://h:99999/secret", f"http://h/secret{'x' * 2_048}", 7),
    ],
    ids=lambda url: str(url)[:24],
)
def test_a_faulty_url_is_refused_by_its_entry_and_not_quoted(url):
    text = json.dumps({"destinations": [ENTRY, ENTRY | {"destination": "other", "url": url}]})
    with pytest.raises(DuraspecError, match=r"destinations\[1\]: url") as raised:
        completion.decode_destinations(text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "entries",
    [[], [ENTRY, ENTRY], [ENTRY | {"destination": str(each)} for each in range(17)], [[]], None],
)
def test_a_configuration_lists_one_to_sixteen_distinct_aliases(entries):
    assert len(completion.decode_destinations(json.dumps({"destinations": [ENTRY]}))) == 1
    with pytest.raises(DuraspecError, match="destinations"):
        completion.decode_destinations(json.dumps({"destinations": entries}))


def test_a_request_names_its_attempt_under_the_profiles_prefix():
    delivery = completion.Deliver("s1", "hook", 2, 3, "token", "{}")
    assert completion.request_headers(delivery) == {
        "content-type": "application/cloudevents+json",
        "ledgence-subscription-id": "s1",
        "ledgence-delivery-generation": "2",
        "ledgence-delivery-attempt": "3",
    }

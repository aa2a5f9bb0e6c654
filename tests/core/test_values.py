"""The small pieces that every machine is made of."""

import dataclasses

import pytest

from duraspec.core import Actor, Edge, Outline, Verdict, edges, frozen, printable


def test_edges_join_every_source_to_every_target_or_else_to_itself():
    assert edges([None, "a"], "go", ["b", None]) == (
        *(Edge(None, "go", "b"), Edge(None, "go", None)),
        *(Edge("a", "go", "b"), Edge("a", "go", None)),
    )
    assert edges(["a", "b"], "stay") == (Edge("a", "stay", "a"), Edge("b", "stay", "b"))


def test_a_command_is_the_programs_unless_a_timer_or_an_operator_gives_it():
    outline = Outline("lock", (), (), operator_commands=("force",), timer_commands=("lapse",))
    actors = [outline.actor(command) for command in ("take", "lapse", "force")]
    assert actors == [Actor.PROGRAM, Actor.TIMER, Actor.OPERATOR]


def test_a_frozen_record_takes_no_change_and_has_no_dictionary():
    @frozen
    class Point:
        x: int

    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    assert not hasattr(Point(1), "__dict__")


def test_verdicts_have_their_exit_statuses():
    statuses = {verdict.value: verdict.exit_status for verdict in Verdict}
    assert statuses == {"held": 0, "violated": 1, "inconclusive": 3}


def test_only_what_a_terminal_would_act_on_is_escaped():
    assert printable("é\x1b[2J\n") == r"é\x1b[2J\n"

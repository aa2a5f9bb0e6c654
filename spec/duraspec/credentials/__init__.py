"""Credentials that rotate: which keys a process accepts, until when, and what a change voids."""

from duraspec.credentials._keys import accepted, key_id, result_contract
from duraspec.credentials._machine import MACHINE
from duraspec.credentials._state import (
    Command,
    Confirm,
    Earlier,
    Forget,
    Grant,
    Keyring,
    Publish,
    Reason,
    Verify,
)
from duraspec.credentials._step import step

__all__ = [
    "MACHINE",
    "Command",
    "Confirm",
    "Earlier",
    "Forget",
    "Grant",
    "Keyring",
    "Publish",
    "Reason",
    "Verify",
    "accepted",
    "key_id",
    "result_contract",
    "step",
]

"""Routing by capability: which live replica of a service may be sent a saga's command."""

from duraspec.capability._addresses import Address, Policy, TransportKind, check_address
from duraspec.capability._commands import (
    Choose,
    Command,
    Effect,
    Receipt,
    Register,
    Retire,
    Routes,
    Withdraw,
)
from duraspec.capability._machine import MACHINE
from duraspec.capability._reasons import Reason
from duraspec.capability._state import Capability, Contract, Registration, Registry, Version
from duraspec.capability._step import step
from duraspec.capability.rules import timer_waits

__all__ = [
    "MACHINE",
    "Address",
    "Capability",
    "Choose",
    "Command",
    "Contract",
    "Effect",
    "Policy",
    "Reason",
    "Receipt",
    "Register",
    "Registration",
    "Registry",
    "Retire",
    "Routes",
    "TransportKind",
    "Version",
    "Withdraw",
    "check_address",
    "step",
    "timer_waits",
]

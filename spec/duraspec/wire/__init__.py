"""The JSON boundary: codecs and schemas derived from the machines' types, and vector files."""

from duraspec._internal.decoding import WireError
from duraspec.wire._catalog import MACHINE_NAMES, machine_named
from duraspec.wire._codec import Codec, codec
from duraspec.wire._machine_codec import MachineCodec, machine_codec
from duraspec.wire._matching import Difference, Matcher, expectation
from duraspec.wire._protocol import PROTOCOL_VERSION, protocol_schema
from duraspec.wire._reading import open_text, parse_json, read_lines, read_toml
from duraspec.wire._vectors import Call, Case, Trace, TraceStep, Violation, case_line, read_cases
from duraspec.wire._workflows import read_workflow

__all__ = [
    "MACHINE_NAMES",
    "PROTOCOL_VERSION",
    "Call",
    "Case",
    "Codec",
    "Difference",
    "MachineCodec",
    "Matcher",
    "Trace",
    "TraceStep",
    "Violation",
    "WireError",
    "case_line",
    "codec",
    "expectation",
    "machine_codec",
    "machine_named",
    "open_text",
    "parse_json",
    "protocol_schema",
    "read_cases",
    "read_lines",
    "read_toml",
    "read_workflow",
]

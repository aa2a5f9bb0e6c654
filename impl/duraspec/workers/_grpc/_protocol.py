"""The services and messages of `saga_transport.proto`, and the libraries that carry them."""

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from duraspec.core import import_extra

PACKAGE = "nasa.saga.transport.v1"
SERVICES = {
    "saga_command": f"{PACKAGE}.SagaCommandTransport",
    "saga_result": f"{PACKAGE}.SagaResultTransport",
}
METHOD = "Deliver"
REASON_TRAILER = "saga-reason"
"""Why a receipt is `RETRYABLE`. The protocol keeps the receipt's own `reason` for rejections."""
MOST_BYTES = 1 << 20


class Kind(IntEnum):
    COMMITTED = 1
    DUPLICATE = 2
    DETERMINISTIC_REJECT = 3
    RETRYABLE = 4


class Messages(NamedTuple):
    request: Any
    receipt: Any


def library(module: str) -> Any:
    return import_extra(module, extra="grpc")


@cache
def messages() -> Messages:
    """Made here, since generated code would clash with an application's own from the same file."""
    descriptors = library("google.protobuf.descriptor_pb2")
    types = descriptors.FieldDescriptorProto
    fields = {
        "SagaDeliveryRequest": {"envelope_json": types.TYPE_BYTES},
        # On the wire an enum is an int32.
        "SagaDeliveryReceipt": {"kind": types.TYPE_INT32, "reason": types.TYPE_STRING},
    }
    file = descriptors.FileDescriptorProto(name="saga.proto", package=PACKAGE, syntax="proto3")
    for message, members in fields.items():
        described = file.message_type.add(name=message)
        for number, (name, kind) in enumerate(members.items(), 1):
            described.field.add(name=name, number=number, type=kind, label=types.LABEL_OPTIONAL)
    classes = library("google.protobuf.message_factory").GetMessages([file])
    return Messages(*(classes[f"{PACKAGE}.{message}"] for message in fields))

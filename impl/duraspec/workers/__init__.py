"""Workers that run the stored protocols, and the transports that carry their messages."""

from duraspec._internal.keys import Keys
from duraspec.workers._breaker import Breaker
from duraspec.workers._broker import Broker, Received, Subscription
from duraspec.workers._grpc._server import GrpcServer
from duraspec.workers._grpc._tls import MutualTls, Peers
from duraspec.workers._grpc._transport import GrpcTransport
from duraspec.workers._http._signed import HttpReceiver, SignedHttp
from duraspec.workers._http._webhook import Endpoint, Webhook, Webhooks
from duraspec.workers._http._webhook_receiver import WebhookReceiver
from duraspec.workers._inbox import InboxReceiver
from duraspec.workers._kafka._topic import KafkaTopic
from duraspec.workers._metrics import Metrics
from duraspec.workers._redis._stream import RedisStream
from duraspec.workers._sagas import CommandReceiver, ResultReceiver, handles
from duraspec.workers._tracing import current_traceparent
from duraspec.workers._transport import Message, Transport
from duraspec.workers._worker import Worker

# isort: split
from duraspec.workers._rabbitmq import RabbitQueue  # Last, since it imports the names above.

__all__ = [
    "Breaker",
    "Broker",
    "CommandReceiver",
    "Endpoint",
    "GrpcServer",
    "GrpcTransport",
    "HttpReceiver",
    "InboxReceiver",
    "KafkaTopic",
    "Keys",
    "Message",
    "Metrics",
    "MutualTls",
    "Peers",
    "RabbitQueue",
    "Received",
    "RedisStream",
    "ResultReceiver",
    "SignedHttp",
    "Subscription",
    "Transport",
    "Webhook",
    "WebhookReceiver",
    "Webhooks",
    "Worker",
    "current_traceparent",
    "handles",
]

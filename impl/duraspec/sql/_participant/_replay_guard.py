"""Letting each signed HTTP request in once, across replicas and restarts."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from sqlalchemy import func, select

from duraspec._internal.keys import KEY_FORMAT, Keys
from duraspec.core import Rejected, is_digest, is_integer, sha256
from duraspec.participant import FunctionReason, HttpMessage, NonceClaim
from duraspec.participant.rules import authenticate, refuse_claim
from duraspec.saga import Authority
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._database import Database
from duraspec.sql._errors import RejectedError, StoreError, accepted
from duraspec.sql._hints import delete_through_index
from duraspec.sql._store import Store
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds


class ReplayGuard(Store):
    """A guard that lets each signed HTTP request in once.

    Use one, with its own key, for each producer and path. Replicas share it by `name`. A request is
    remembered for `max_skew` past its timestamp. While `capacity` are remembered, no more get in.
    """

    def __init__(
        self,
        database: Database,
        name: str = "default",
        *,
        key: str | Keys,
        max_skew: timedelta = timedelta(minutes=5),
        capacity: int = 100_000,
    ) -> None:
        super().__init__(database, name)
        self._max_skew_ms = milliseconds(max_skew, "max_skew")
        self.capacity = capacity
        if not (isinstance(key, Keys) or is_digest(key)):
            raise StoreError(KEY_FORMAT)
        self._keys = key if isinstance(key, Keys) else Keys(key)
        if self._max_skew_ms < 1 or not is_integer(capacity, 1):
            raise StoreError("max_skew and capacity should be positive")
        self._guards, self._nonces = self._table("replay_guards"), self._table("replay_nonces")
        self._remembered = 0
        """By all replicas, when this one last took a request."""

    def verify(self, message: HttpMessage, signature: str, *, now: int | None = None) -> None:
        """Check a request's signature and claim its nonce, or raise `RejectedError`.

        The claim commits at once, so a sender signs each retry anew.
        """
        self._admit(message, signature, now=now)

    def active(self, *, now: int | None = None) -> int:
        """Count the requests that are remembered."""

        def operation(transaction: Transaction) -> int:
            live = self._nonces.c.expires_at >= transaction.now(now)
            query = select(func.count()).where(self._nonces.c.store == self.name, live)
            return int(transaction.execute(query).scalar_one())

        return self._run(operation, read_only=True)

    verify_async = asynchronous(verify)
    active_async = asynchronous(active)

    def _admit(
        self, message: HttpMessage, signature: str, *, now: int | None = None
    ) -> Callable[[], Authority]:
        """As `verify`. Gives the grant that was frozen when the signature was checked."""

        def check(key: str, at: int) -> NonceClaim | Rejected[FunctionReason]:
            return authenticate(key, self._max_skew_ms, self.capacity, message, signature, at)

        # At the message's own time only the signature is judged, so a forgery costs no query.
        for name, key in self._keys._accepted().items():
            is_signer = isinstance(check(key, message.timestamp), NonceClaim)
            if is_signer and (grant := self._keys._grant(name)):
                break
        else:
            raise RejectedError(FunctionReason.AUTHENTICATION_FAILED)
        self._run(lambda transaction: self._claim(transaction, partial(check, key), now))
        return grant

    _admit_async = asynchronous(_admit)

    def _claim(
        self,
        transaction: Transaction,
        check: Callable[[int], NonceClaim | Rejected[FunctionReason]],
        now: int | None,
    ) -> None:
        guard = transaction.lock_or_create(self._guards, {"store": self.name, "claims": 0})
        # Read under the lock: by an earlier time, a request whose claim is gone could still pass.
        now = transaction.now(now)
        claim, column = accepted(check(now)), self._nonces.c
        index = self._backend.schema.name("replay_nonces_by_expiry")
        expired = delete_through_index(self._nonces, index)
        expired = expired.where(column.store == self.name, column.expires_at < now)
        live = guard["claims"] - transaction.execute(expired).rowcount
        row = {
            "store": self.name,
            "producer": sha256(claim.producer.encode(errors="surrogatepass")),
            "nonce": claim.nonce,
            "expires_at": claim.expires_at,
        }
        seen = not transaction.insert_if_absent(self._nonces, row)
        refusal = refuse_claim(seen, live, self.capacity)
        self._remembered = live + (not refusal)
        if refusal:
            raise RejectedError(refusal.reason)
        transaction.update(self._guards, {"claims": live + 1}, where={"store": self.name})

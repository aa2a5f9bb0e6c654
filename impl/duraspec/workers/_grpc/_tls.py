"""Who a process is, whose certificates it trusts, and which of them it takes for a producer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from duraspec._internal.rotation import OVERLAP, FilePath, Listed, Rotating, file_named
from duraspec.core import DuraspecError, is_digest
from duraspec.workers._grpc import _certificates as pem
from duraspec.workers._grpc._protocol import library

_LABEL = re.compile(r"^sha-?256(:| fingerprint=)")


@dataclass(frozen=True, repr=False)
class Handshake:
    """What a new connection is made with, as PEM."""

    key: bytes
    chain: bytes
    authorities: bytes


class MutualTls(Rotating[bytes]):
    """A process's certificate and the authorities that it trusts, from PEM files that it follows.

    `key` may be left out if the certificate's file holds it. New connections use a new certificate
    at once. An authority that leaves `ca_file` is still trusted for the `overlap`.
    """

    _noun = "certificates"

    def __init__(
        self,
        certificate: FilePath,
        key: FilePath | None = None,
        *,
        ca_file: FilePath,
        password: str | bytes | None = None,
        overlap: timedelta | float = OVERLAP,
    ) -> None:
        library("grpc")
        super().__init__(overlap)
        if not isinstance(password, str | bytes | None):
            raise DuraspecError(f"password should be text, not {type(password).__name__}")
        self._password = password.encode() if isinstance(password, str) else password
        self._roles: set[str] = set()
        self._key = self._chain = b""
        named = {"certificate": certificate, "key": key or certificate, "ca_file": ca_file}
        self._follow([file_named(path, option) for option, path in named.items()])

    @property
    def fingerprint(self) -> str:
        """The name by which peers know this process: `sha256:` and 64 hexadecimal digits."""
        self._refresh()
        return f"sha256:{pem.fingerprint(self._leaf())}"

    def _use_for(self, role: Literal["client", "server"]) -> None:
        with self._lock:
            pem.require_use(self._leaf(), role, self._files[0])
            self._roles.add(role)

    def _leaf(self) -> Any:
        return pem.certificates_in(self._chain.decode(), self._files[0])[0]

    def _handshake(self) -> Handshake:
        with self._lock:
            authorities = b"".join(self._accepted().values())
            return Handshake(self._key, self._chain, authorities)

    def _load(self, texts: Sequence[str], at: int) -> None:
        certificate_file, key_file, ca_file = self._files
        certificates = pem.certificates_in(texts[0], certificate_file)
        key = pem.private_key_in(texts[1], key_file, self._password)
        chain = pem.chain_of(key, certificates, key_file, certificate_file)
        for role in self._roles:
            pem.require_use(chain[0], role, certificate_file)
        known_as = pem.names_of(self._leaf()) if "server" in self._roles else None
        if known_as and not known_as & pem.names_of(chain[0]):
            raise DuraspecError(
                f"the certificate in {certificate_file} has none of this server's names, "
                "so its clients would refuse it: a new name needs a restart"
            )
        authorities = pem.certificates_in(texts[2], ca_file)
        self._publish({pem.fingerprint(it): pem.certificate_pem(it) for it in authorities}, at)
        self._key, self._chain = pem.key_pem(key), b"".join(map(pem.certificate_pem, chain))


class Peers(Listed[str]):
    """The certificates that stand for one producer, by their SHA-256 fingerprints.

    A file lists fingerprints, or holds the certificates themselves. One that leaves the list is
    still accepted for the `overlap`.
    """

    _noun = "fingerprints"

    def _read(self, text: str, where: str) -> tuple[str, str]:
        digits = _LABEL.sub("", text.lower()).replace(":", "")
        if not is_digest(digits):
            raise DuraspecError(
                f"{where} should be a certificate's fingerprint: sha256: and 64 hexadecimal "
                "digits, or what `openssl x509 -noout -fingerprint -sha256` prints"
            )
        return digits, digits

    def _load(self, texts: Sequence[str], at: int) -> None:
        if "-----BEGIN" not in texts[0]:
            return super()._load(texts, at)
        found = map(pem.fingerprint, pem.leaves(pem.certificates_in(texts[0], self._files[0])))
        return self._publish({each: each for each in found}, at)

"""Reading certificates and private keys from PEM. No error quotes a file's content."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from duraspec._internal.clock import current_clock
from duraspec.core import DuraspecError, sha256
from duraspec.workers._grpc._protocol import library

_CURVES = ("secp256r1", "secp384r1")


def certificates_in(text: str, path: Path) -> list[Any]:
    try:
        found: list[Any] = library("cryptography.x509").load_pem_x509_certificates(_pem(text))
    except ValueError:
        raise DuraspecError(f"{path} {_instead_of('CERTIFICATE', text)}") from None
    if len(found) < text.count("-----BEGIN CERTIFICATE-----"):
        raise DuraspecError(f"{path} ends in the middle of a certificate")
    return found


def private_key_in(text: str, path: Path, password: bytes | None) -> Any:
    is_encrypted = "BEGIN ENCRYPTED PRIVATE KEY" in text or "Proc-Type: 4,ENCRYPTED" in text
    if is_encrypted and not password:
        raise DuraspecError(f"the private key in {path} is encrypted: give its password")
    unsupported = library("cryptography.exceptions").UnsupportedAlgorithm
    try:
        key = _serialization().load_pem_private_key(_pem(text), password if is_encrypted else None)
    except (ValueError, unsupported):
        problem = "has another password" if is_encrypted else _instead_of("PRIVATE KEY", text)
        raise DuraspecError(f"{path} {problem}") from None
    is_rsa = isinstance(key, library("cryptography.hazmat.primitives.asymmetric.rsa").RSAPrivateKey)
    if not is_rsa and getattr(getattr(key, "curve", None), "name", "") not in _CURVES:
        raise DuraspecError(f"{path} holds a kind of key that gRPC cannot use: take P-256 or RSA")
    return key


def chain_of(key: Any, certificates: list[Any], key_file: Path, path: Path) -> list[Any]:
    """The key's own certificate first, wherever the file has it."""
    own = [each for each in certificates if each.public_key() == key.public_key()]
    if not own:
        raise DuraspecError(f"the private key in {key_file} belongs to no certificate in {path}")
    leaf, now = own[0], utc_now()
    if now > leaf.not_valid_after_utc:
        raise DuraspecError(f"the certificate in {path} expired at {leaf.not_valid_after_utc}")
    if now < leaf.not_valid_before_utc:
        raise DuraspecError(f"the certificate in {path} is valid from {leaf.not_valid_before_utc}")
    return [leaf, *(each for each in certificates if each not in own)]


def leaves(certificates: list[Any]) -> list[Any]:
    """Without the authorities that follow a certificate in its chain."""
    issuers = {each.issuer for each in certificates if each.issuer != each.subject}
    return [each for each in certificates if each.subject not in issuers]


def names_of(certificate: Any) -> set[object]:
    return _listed_in(certificate, "SubjectAlternativeName")


def require_use(certificate: Any, role: str, path: Path) -> None:
    """The other end would only close the connection, and say nothing of why."""
    allowed = _listed_in(certificate, "ExtendedKeyUsage")
    needed = getattr(library("cryptography.x509").ExtendedKeyUsageOID, f"{role.upper()}_AUTH")
    if allowed and needed not in allowed:
        raise DuraspecError(
            f"the certificate in {path} is not for a {role}: its key usage lacks {role}Auth"
        )


def _listed_in(certificate: Any, extension: str) -> set[object]:
    kind = getattr(library("cryptography.x509"), extension)
    values = (each.value for each in certificate.extensions)
    return {item for each in values if isinstance(each, kind) for item in each}


def fingerprint(certificate: Any) -> str:
    return sha256(certificate.public_bytes(_serialization().Encoding.DER))


def certificate_pem(certificate: Any) -> bytes:
    return bytes(certificate.public_bytes(_serialization().Encoding.PEM))


def key_pem(key: Any) -> bytes:
    forms = _serialization()
    plain = forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
    return bytes(key.private_bytes(*plain))


def utc_now() -> datetime:
    return datetime.fromtimestamp(current_clock().now() / 1000, UTC)


def _serialization() -> Any:
    return library("cryptography.hazmat.primitives.serialization")


def _pem(text: str) -> bytes:
    """Pasting from YAML indents the lines, and editors add blank ones."""
    lines = (line.strip() for line in text.splitlines())
    kept = (f"{line}\n" if line.startswith("DEK-Info") else line for line in lines if line)
    return "\n".join(kept).encode()


def _instead_of(wanted: str, text: str) -> str:
    if "\\n" in text:
        return "has \\n where its line breaks should be"
    for mark, found in (
        ("OPENSSH PRIVATE KEY", "an SSH key"),
        ("CERTIFICATE REQUEST", "a request for a certificate"),
        (f"{wanted}-----", "a block that is damaged or cut short"),
        ("PRIVATE KEY-----", "a private key"),
        ("PUBLIC KEY-----", "a public key"),
        ("CERTIFICATE-----", "a certificate"),
        ("LS0tLS1CRUdJT", "PEM in a second layer of base64"),
    ):
        if mark in text:
            return f"holds {found}, and no usable {wanted.lower()}"
    return f"holds no {wanted.lower()} in PEM, which begins with -----BEGIN {wanted}-----"

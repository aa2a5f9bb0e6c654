"""Keys, fingerprints and certificates: their overlaps, their files, and what they give away."""

import base64
import logging
import pickle
import ssl
import textwrap
from datetime import UTC, datetime, timedelta

import pytest

from duraspec._internal.clock import VirtualClock, current_clock, use_clock
from duraspec.core import DuraspecError
from duraspec.credentials import result_contract
from duraspec.sql import ReplayGuard
from duraspec.workers import GrpcServer, GrpcTransport, Keys, MutualTls, Peers, SignedHttp
from tests.support.certificates import Issuer

A, B, C = "ab" * 32, "cd" * 32, "ef" * 32


def contracts(*keys):
    return set(map(result_contract, keys))


@pytest.fixture
def clock(memory):
    """It begins now, since files and certificates carry real times."""
    clock = VirtualClock(current_clock().now())
    with use_clock(clock, memory):
        yield clock


def test_a_key_is_accepted_to_the_end_of_its_overlap_and_no_longer(clock):
    keys = Keys(A)
    keys.rotate(B, C)
    clock.sleep(59.5)
    assert (keys.result_contract, keys.accepted_contracts) == (
        result_contract(B),
        contracts(A, B, C),
    )
    clock.sleep(0.5)
    assert keys.accepted_contracts == contracts(B, C)


def test_a_refused_rotation_changes_nothing(clock):
    keys, many = Keys(A), [f"{number:064x}" for number in range(8)]
    for key in many:
        keys.rotate(key)
    for text, arguments, options in (
        ("over 8 earlier keys", [B], {}),
        ("give 1 to 256 keys", [], {}),
        ("argument 2 has 63 characters", [B, C[1:]], {}),
        ("argument 1", [B.encode()], {}),
        *(("1 ms to an hour", [B], {"overlap": it}) for it in (0, 3601, True, float("nan"), "1")),
    ):
        with pytest.raises(DuraspecError, match=text):
            keys.rotate(*arguments, **options)
    assert keys.accepted_contracts == contracts(A, *many)


@pytest.mark.parametrize(
    "saved",
    [
        f"{A}\n{B}".encode(),
        f"\ufeff{A.upper()}\r\n\r\n\t{B} \r\n".encode(),
        f"# cl\xe9s\n{A}  # new\n{B}\n{A}\n".encode("cp1252"),
    ],
)
def test_a_file_of_keys_as_people_save_it(tmp_path, saved):
    (path := tmp_path / "keys").write_bytes(saved)
    keys = Keys.from_file(path)
    assert (keys.result_contract, keys.accepted_contracts) == (result_contract(A), contracts(A, B))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "holds no keys"),
        (f"{A}\nKEY={B}".encode(), "line 2 has 68 characters"),
        (base64.b64encode(bytes.fromhex(A)), "line 1 has 44 characters"),
        (A.encode("utf-16"), "UTF-16"),
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=range(5),
)
def test_a_file_that_will_not_do_is_named_and_not_quoted(tmp_path, saved, cause):
    (path := tmp_path / "keys").write_bytes(saved)
    with pytest.raises(DuraspecError, match=f"{path}.* {cause}") as refused:
        Keys.from_file(path)
    assert A[:8] not in str(refused.value)
    assert B[:8] not in str(refused.value)


def test_a_file_is_followed_and_a_broken_one_leaves_the_keys(tmp_path, clock, caplog):
    (path := tmp_path / "keys").write_text(A)
    keys = Keys.from_file(path)
    for spoil in (lambda: path.write_text(B[:20]), path.unlink):
        spoil()
        for _ in range(3):
            clock.sleep(1)
            assert keys.accepted_contracts == contracts(A)
    assert [each.levelname for each in caplog.records] == ["WARNING"] * 2
    path.write_text(B)
    clock.sleep(1)
    assert (keys.result_contract, keys.accepted_contracts) == (result_contract(B), contracts(A, B))
    with pytest.raises(DuraspecError, match="change that file"):
        keys.rotate(C)


def test_an_idle_process_counts_the_overlap_from_when_the_file_changed(tmp_path, clock):
    (path := tmp_path / "keys").write_text(A)
    keys = Keys.from_file(path)
    path.write_text(B)
    clock.sleep(3_600)
    assert keys.accepted_contracts == contracts(B)


def test_secrets_reach_no_log_repr_or_error(tmp_path, memory, caplog):
    caplog.set_level(logging.DEBUG, "duraspec")
    keys, issuer = Keys(A), Issuer(tmp_path)
    keys.rotate(B)
    tls, pem = issuer.tls("a"), (tmp_path / "a.pem").read_text()
    guard, http = ReplayGuard(memory, key=keys), SignedHttp("http://a/", producer="a", key=keys)
    shown = [repr(vars(guard)), repr(vars(http)), repr(tls), repr(tls._handshake()), caplog.text]
    wrapped = base64.b64encode(pem.encode()).decode()
    for mistake in (
        lambda: Keys.from_file(f"{A}\n"),
        lambda: Keys.from_file(A),
        *(lambda it=it: MutualTls(it, ca_file="ca.pem") for it in (pem, pem.encode(), wrapped)),
    ):
        with pytest.raises(DuraspecError, match="not its content") as refused:
            mistake()
        shown.append(str(refused.value))
    assert "generation 2" in caplog.text
    assert not [it for it in (A, B, pem.splitlines()[1], wrapped[:60]) if it in "".join(shown)]


class Files:
    """One certificate from an intermediate authority, in the forms that tools write."""

    def __init__(self, folder):
        self.folder, self.issuer = folder, Issuer(folder)
        from cryptography.hazmat.primitives import serialization

        issued = self.issuer.ca.create_child_ca().issue_cert("localhost")
        self.leaf, self.middle = (each.bytes().decode() for each in issued.cert_chain_pems)
        self.key, self.forms = issued.private_key_pem.bytes().decode(), serialization

    def key_as(self, form, password=None, key=None):
        forms = self.forms
        key = key or forms.load_pem_private_key(self.key.encode(), None)
        lock = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
        return key.private_bytes(
            forms.Encoding.PEM, getattr(forms.PrivateFormat, form), lock
        ).decode()

    def load(self, certificate, key=None, **options):
        paths = self.folder / "tls.crt", self.folder / "tls.key"
        for path, content in zip(paths, (certificate, key or self.key), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return MutualTls(*paths, ca_file=self.issuer.ca_file, **options)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_certificates_as_people_save_them_give_the_same_handshake(files):
    chain, key = files.leaf + files.middle, files.key
    clean = files.load(chain)._handshake()
    for change in (
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: textwrap.indent(text, "    ").rstrip(),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: f"Bag Attributes\n    friendlyName: caf\xe9\n{text}".encode("latin-1"),
        lambda _: key + files.middle + files.leaf,
        lambda _: files.leaf + files.middle.rstrip() + key,
    ):
        assert files.load(change(chain), change(key))._handshake() == clean
    for form in ("PKCS8", "TraditionalOpenSSL"):
        for password in (None, b"open"):
            assert (
                files.load(chain, files.key_as(form, password), password="open")._handshake()
                == clean
            )


def test_certificates_that_will_not_do_get_their_cause(files):
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    leaf, locked, year = files.leaf, files.key_as("PKCS8", b"open"), timedelta(days=365)
    other = files.issuer.issue("other").read_text()
    old = files.issuer.issue("old", not_after=datetime.now(UTC) - year).read_text()
    early = files.issuer.issue("early", not_before=datetime.now(UTC) + year).read_text()
    for cause, *arguments in (
        ("tls.crt is binary .* DER", ssl.PEM_cert_to_DER_cert(leaf)),
        ("tls.crt holds a private key", files.key),
        ("tls.key holds a certificate", leaf, leaf),
        ("tls.crt .* cut short", leaf[:200]),
        ("tls.crt .* middle of a certificate", leaf + files.middle[:200]),
        ("tls.crt .* line breaks", leaf.replace("\n", "\\n")),
        ("tls.crt .* second layer of base64", base64.b64encode(leaf.encode())),
        ("tls.crt holds no certificate", ""),
        ("tls.key is encrypted", leaf, locked),
        ("tls.key holds an SSH key", leaf, files.key_as("OpenSSH")),
        ("tls.key .* P-256 or RSA", leaf, files.key_as("PKCS8", key=Ed25519PrivateKey.generate())),
        ("tls.key belongs to no certificate", leaf, other),
        ("tls.crt expired at", old, old),
        ("tls.crt is valid from", early, early),
    ):
        with pytest.raises(DuraspecError, match=cause):
            files.load(*arguments)
    with pytest.raises(DuraspecError, match="another password"):
        files.load(leaf, locked, password="shut")


def test_a_certificate_for_servers_only_is_refused_for_a_client(files):
    from cryptography import x509
    from cryptography.hazmat.primitives.hashes import SHA256

    key = files.forms.load_pem_private_key(files.key.encode(), None)
    model = x509.load_pem_x509_certificate(files.leaf.encode())
    period = model.not_valid_before_utc, model.not_valid_after_utc
    builder = x509.CertificateBuilder(model.subject, model.subject, key.public_key(), 1, *period)
    usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
    certificate = builder.add_extension(usage, False).sign(key, SHA256())
    tls = files.load(certificate.public_bytes(files.forms.Encoding.PEM))
    GrpcServer(tls, port=0)
    with pytest.raises(DuraspecError, match="lacks clientAuth"):
        GrpcTransport("localhost:1", tls)


def test_a_transport_with_a_fixed_key_can_still_be_pickled():
    copy = pickle.loads(pickle.dumps(SignedHttp("http://a/", producer="a", key=A)))
    assert copy._keys.result_contract == result_contract(A)


def test_a_peer_is_the_same_however_it_is_written(files):
    digits = files.load(files.leaf).fingerprint.removeprefix("sha256:")
    pairs = ":".join(textwrap.wrap(digits.upper(), 2))
    path = files.folder / "peers"
    for text in (f"sha256:{digits}", f"sha256 Fingerprint={pairs}\r\n", files.leaf + files.middle):
        path.write_text(text)
        assert list(Peers.from_file(path)._accepted()) == [digits]


def test_a_certificate_changes_together_with_its_key_and_keeps_a_servers_name(files, clock, caplog):
    tls = files.load(files.leaf)
    GrpcServer(tls, port=0)
    before, renewed = tls._handshake(), files.issuer.issue("renewed").read_text()
    (files.folder / "tls.crt").write_text(renewed)
    clock.sleep(1)
    assert tls._handshake() == before
    assert "belongs to no certificate" in caplog.text
    fingerprint = files.load(renewed, renewed).fingerprint
    clock.sleep(1)
    assert tls.fingerprint == fingerprint

    renamed = files.issuer.issue("renamed", ["elsewhere.invalid"]).read_text()
    files.load(renamed, renamed)
    with pytest.raises(DuraspecError, match="none of this server's names"):
        tls.reload()
    assert tls.fingerprint == fingerprint

"""Certificates for servers and clients on loopback."""

from tests.support import require_module


class Issuer:
    """An authority that keeps its files in a folder. Its own certificate is `ca_file`."""

    def __init__(self, folder, name="ca"):
        require_module("grpc")
        require_module("trustme")
        import trustme

        self.folder, self.ca = folder, trustme.CA()
        self.ca_file = folder / f"{name}.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)

    def issue(self, name, hosts=("127.0.0.1", "localhost"), **options):
        """Write `NAME.pem` with a new key and its certificate, in one step as a deploy would."""
        draft = self.folder / f"{name}.new"
        self.ca.issue_cert(*hosts, **options).private_key_and_cert_chain_pem.write_to_path(draft)
        return draft.replace(self.folder / f"{name}.pem")

    def tls(self, name, **options):
        from duraspec.workers import MutualTls

        return MutualTls(self.issue(name), **{"ca_file": self.ca_file, **options})

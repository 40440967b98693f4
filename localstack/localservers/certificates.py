"""A throwaway certificate authority, and its certificate for 127.0.0.1."""

from pathlib import Path

from localservers.network import HOST


class Certificates:
    """The certificate does not name `localhost`, so that name shows a mismatch."""

    def __init__(self, folder: Path) -> None:
        import trustme

        folder.mkdir()
        self.ca_file = folder / "ca.pem"
        # MinIO insists on these two names.
        self.cert_file = folder / "public.crt"
        self.key_file = folder / "private.key"
        authority = trustme.CA()
        issued = authority.issue_cert(HOST)
        authority.cert_pem.write_to_path(self.ca_file)
        issued.cert_chain_pems[0].write_to_path(self.cert_file)
        issued.private_key_pem.write_to_path(self.key_file)

"""vsftpd: explicit TLS with session reuse, and LIST with MDTM."""

from tests.support.stores._relayed import RelayedDiskStore


class FtpsStore(RelayedDiskStore):
    impossible_characters = "\n"

    def wrong_credentials(self):
        # It takes any password, so it is the server that fails to prove itself.
        options, secret = super().wrong_credentials()
        del options["ca_file"]
        return options, secret


def open_store(request, tmp_path):
    return FtpsStore.on(request.getfixturevalue("vsftpd"))

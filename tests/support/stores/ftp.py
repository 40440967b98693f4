"""pyftpdlib, with MLSD and without TLS."""

from tests.support.stores._relayed import RelayedDiskStore


class FtpStore(RelayedDiskStore):
    # FTP cannot name a line break, and pyftpdlib mangles what is not UTF-8.
    impossible_characters = "\n\udcf1"


def open_store(request, tmp_path):
    return FtpStore.on(request.getfixturevalue("ftpd"))

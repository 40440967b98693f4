import os

from tests.support.stores._relayed import RelayedDiskStore


class SftpStore(RelayedDiskStore):
    def __init__(self, server, link, **options):
        super().__init__(server, link, ssh_config=os.devnull, **options)

    def wrong_credentials(self):
        options, secret = super().wrong_credentials()
        # A good key, but not one that may log in.
        return {**options, "key_filename": str(self.server.folder / "host_key")}, secret


def open_store(request, tmp_path):
    return SftpStore.on(request.getfixturevalue("sshd"))

import pytest

from tests.support.stores._relayed import RelayedDiskStore

MARKS = [pytest.mark.smb]


class SmbStore(RelayedDiskStore):
    # Samba gives a name that ends in a space a made-up one.
    impossible_characters = ' \n"*<>?\\\udcf1'


def open_store(request, tmp_path):
    return SmbStore.on(request.getfixturevalue("samba"))

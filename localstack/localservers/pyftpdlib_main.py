"""The pyftpdlib server. Runs in a virtual environment of its own; its argument is JSON."""

import json
import os
import sys
import time
from collections.abc import Iterator

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.servers import FTPServer


class Unprivileged(DummyAuthorizer):
    """Touches files as an ordinary account, even when started by root."""

    def __init__(self, uid: int) -> None:
        super().__init__()
        self._uid = uid

    def impersonate_user(self, username: str, password: str) -> None:
        os.seteuid(self._uid)

    def terminate_impersonation(self, username: str) -> None:
        os.seteuid(os.getuid())


class ImplicitTlsHandler(TLS_FTPHandler):
    """Shakes hands first, and greets afterwards."""

    def handle(self) -> None:
        self.secure_connection(self.ssl_context)

    def handle_ssl_established(self) -> None:
        super().handle()


class DosListing(AbstractedFS):
    """Answers LIST as IIS does by default."""

    def format_list(
        self, basedir: str, listing: list[str], ignore_err: bool = True
    ) -> Iterator[bytes]:
        for name in listing:
            path = os.path.join(basedir, name)
            when = time.strftime("%m-%d-%y  %I:%M%p", time.gmtime(self.getmtime(path)))
            size = "<DIR>".ljust(14) if self.isdir(path) else self.getsize(path)
            yield os.fsencode(f"{when} {size:>20} {name}\r\n")


def main(
    address: list[str | int],
    root: str,
    username: str,
    password: str,
    uid: int,
    tls: str | None,
    cert_file: str,
    key_file: str,
    mlsd: bool,
    dos: bool,
) -> None:
    handler = {None: FTPHandler, "explicit": TLS_FTPHandler, "implicit": ImplicitTlsHandler}[tls]
    handler.authorizer = Unprivileged(uid)
    handler.authorizer.add_user(username, password, root, perm="elradfmwMT")
    handler.auth_failed_timeout = 0.01
    if tls:
        handler.certfile, handler.keyfile = cert_file, key_file
        handler.tls_control_required = handler.tls_data_required = True
    if not mlsd:
        del handler.proto_cmds["MLSD"], handler.proto_cmds["MLST"]
    if dos:
        handler.abstracted_fs = DosListing
    FTPServer(tuple(address), handler).serve_forever()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

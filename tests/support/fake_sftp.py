"""An SFTP server for what OpenSSH will not do here: passwords, and the habits of other servers."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress

import paramiko

PASSWORD = "test-password"
_LOG = logging.getLogger("fake_sftp")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class FakeSftp(paramiko.ServerInterface):
    longest_read = 2**20
    most_handles = 1000
    lists_attributes = True
    tells_sizes = True
    empty_replies = 0
    rename_sets_time = False
    rename_status = None
    hidden_folder = None

    def __init__(self, root):
        self.root, self.passwords, self.keys = root, [], [paramiko.ECDSAKey.generate()]
        self._transports = []

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"sftp://feeds@127.0.0.1:{self._listener.getsockname()[1]}{self.root}"
        self.options = {
            "password": PASSWORD,
            "host_key": self.keys[0].fingerprint,
            "look_for_keys": False,
            "ssh_config": os.devnull,
        }
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._thread.join(1)
        for transport in self._transports:
            transport.close()

    def check_auth_password(self, username, password):
        self.passwords.append(password)
        return paramiko.AUTH_SUCCESSFUL if password == PASSWORD else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def _accept(self):
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._listener.accept()[0])
                self._transports.append(transport)
                transport.set_log_channel(_LOG.name)
                for key in self.keys:
                    transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", _Server, _Files)
                transport.start_server(threading.Event(), self)


class _Server(paramiko.SFTPServer):
    def _open_folder(self, request_number, path):
        if len(self.folder_table) >= self.server.habits.most_handles:
            return self._send_status(request_number, paramiko.SFTP_FAILURE)
        return super()._open_folder(request_number, path)

    def _read_folder(self, request_number, folder):
        if not self.server.habits.empty_replies:
            return super()._read_folder(request_number, folder)
        self.server.habits.empty_replies -= 1
        return self._response(request_number, paramiko.sftp.CMD_NAME, 0)


class _Handle(paramiko.SFTPHandle):
    def read(self, offset, length):
        return super().read(offset, min(length, self.longest_read))


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, habits):
        self.habits = habits

    def list_folder(self, path):
        if os.path.basename(path) == self.habits.hidden_folder:
            return paramiko.SFTP_NO_SUCH_FILE
        entries = []
        for name in os.listdir(path):
            full = self.habits.lists_attributes
            entries.append(self.stat(f"{path}/{name}") if full else paramiko.SFTPAttributes())
            entries[-1].filename = name
        return entries

    def stat(self, path):
        try:
            found = paramiko.SFTPAttributes.from_stat(os.stat(path))
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        if not self.habits.tells_sizes:
            found.st_size = None
        return found

    lstat = stat

    def open(self, path, flags, attr):
        handle = _Handle(flags)
        handle.longest_read = self.habits.longest_read
        handle.readfile = handle.writefile = open(path, "wb" if flags & os.O_WRONLY else "rb")  # noqa: SIM115
        return handle

    def rename(self, old, new):
        if self.habits.rename_status and os.path.dirname(old) != os.path.dirname(new):
            return self.habits.rename_status
        if self.habits.rename_status == paramiko.SFTP_PERMISSION_DENIED:
            return self.habits.rename_status
        os.rename(old, new)
        if self.habits.rename_sets_time:
            os.utime(new, (time.time(), time.time()))
        return paramiko.SFTP_OK

    def remove(self, path):
        os.remove(path)
        return paramiko.SFTP_OK

    def mkdir(self, path, attr):
        os.mkdir(path)
        return paramiko.SFTP_OK

"""From a socket to an open SFTP channel. All of it blocks."""

import logging
import socket
import subprocess

import paramiko

from filebell.model.errors import ConfigError, Denied
from filebell_connectors.remote.faults import Faults, LoginDenied, one_line
from filebell_connectors.remote.worker import shut_down
from filebell_connectors.sftp.credentials import authenticate
from filebell_connectors.sftp.hostkeys import HostKeys, key_type
from filebell_connectors.sftp.settings import Target

_KEEP_ALIVE_SECONDS = 30
# Never the brake: requests in flight are.
_WINDOW = 64 * 1024 * 1024

# paramiko logs a traceback for each fault that it also raises.
_log = logging.getLogger("filebell.paramiko")
_log.addHandler(logging.NullHandler())
_log.propagate = False


class Login:
    """One SSH connection. `abort` may be called from any thread, and ends whatever blocks."""

    def __init__(self, target: Target, faults: Faults) -> None:
        self._target = target
        self._faults = faults
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None
        self._proxy: subprocess.Popen[bytes] | None = None
        self._aborted = False

    def open(self) -> paramiko.Channel:
        try:
            transport = self._verified_transport()
            authenticate(transport, self._target, self._faults)
            transport.set_keepalive(_KEEP_ALIVE_SECONDS)
            return self._sftp_channel(transport)
        except (OSError, EOFError, UnicodeError, paramiko.SSHException) as error:
            raise self._faults.lost(error) from None

    def abort(self) -> None:
        self._aborted = True
        shut_down(self._socket)

    def close(self) -> None:
        shut_down(self._socket)
        if self._transport:
            self._transport.close()
        if self._socket:
            self._socket.close()
        if self._proxy:
            self._proxy.kill()
            self._proxy.wait()

    def _verified_transport(self) -> paramiko.Transport:
        """A fingerprint does not say which of a server's keys it is of, so each gets a turn."""
        host_keys = HostKeys(self._target)
        seen: set[str] = set()
        mismatch: Denied | None = None
        while True:
            try:
                transport = self._shake_hands(host_keys, seen)
            except LoginDenied as error:
                raise mismatch or error from None
            key = transport.get_remote_server_key()
            try:
                host_keys.verify(key.asbytes())
            except LoginDenied as error:
                if not self._target.fingerprints or key.get_name() in seen:
                    raise
                mismatch = mismatch or error
                seen.add(key.get_name())
                self.close()
            else:
                return transport

    def _shake_hands(self, host_keys: HostKeys, unwanted: set[str]) -> paramiko.Transport:
        self._socket = self._connect()
        if self._aborted:
            raise EOFError
        self._transport = transport = paramiko.Transport(
            self._socket,
            default_window_size=_WINDOW,
            disabled_algorithms=dict(self._target.options.disabled_algorithms),
        )
        self._configure(transport, host_keys, unwanted)
        try:
            transport.start_client()
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise LoginDenied(
                f"{self._faults.server} has no algorithm in common with paramiko "
                f"({one_line(error)}); have its owner turn on a current one"
            ) from None
        except (OSError, EOFError, paramiko.SSHException):
            if transport.remote_version:
                raise
            # This is all that MaxStartups looks like.
            raise self._faults.throttled("it hung up without an SSH greeting") from None
        return transport

    def _configure(
        self, transport: paramiko.Transport, host_keys: HostKeys, unwanted: set[str]
    ) -> None:
        transport.set_log_channel(_log.name)
        transport.use_compression(self._target.options.compress)
        # The caller's deadline comes first; paramiko would report its own as a refusal.
        for limit in ("banner_timeout", "handshake_timeout", "auth_timeout", "channel_timeout"):
            setattr(transport, limit, self._faults.timeout + 5)
        offers = transport.get_security_options()
        # GCM needs no second pass for a MAC.
        offers.ciphers = sorted(offers.ciphers, key=lambda cipher: "gcm" not in cipher)
        key_types = (each for each in offers.key_types if key_type(each) not in unwanted)
        offers.key_types = sorted(key_types, key=lambda each: not host_keys.has_type(each))

    def _connect(self) -> socket.socket:
        if command := self._target.proxy_command:
            return self._connect_through(command)
        address = (self._target.host, self._target.port)
        connection = socket.create_connection(address, self._faults.timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _connect_through(self, command: list[str]) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                end = theirs.fileno()
                self._proxy = subprocess.Popen(command, stdin=end, stdout=end)
            except OSError as error:
                ours.close()
                raise ConfigError(
                    f"the SSH config's proxy needs {command[0]} ({error.strerror}); install it"
                ) from None
        return ours

    def _sftp_channel(self, transport: paramiko.Transport) -> paramiko.Channel:
        channel = transport.open_session()
        try:
            channel.invoke_subsystem("sftp")
        except paramiko.SSHException:
            if not transport.is_active():
                raise
            raise self._faults.login_denied(
                "it offers this account no SFTP", "have its owner turn on the sftp subsystem"
            ) from None
        return channel

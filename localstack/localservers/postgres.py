"""PostgreSQL, with a password. `stop` is an immediate shutdown, and the data outlasts it."""

import secrets
import signal
import subprocess
from pathlib import Path

from localservers import programs
from localservers.disk import hand_over, unprivileged_account
from localservers.processes import Command, as_user, run
from localservers.server import Server


def _installed() -> Path | None:
    on_path = programs.find("postgres")
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=None)
    return on_path.resolve() if on_path else debian


class Postgres(Server):
    username = "filebell"
    password = "test-password"

    def __init__(self, *, fsync: bool = False) -> None:
        self._fsync = fsync

    @classmethod
    def install(cls) -> Path:
        # It refuses to run as root, and no other account can reach into root's cache folder.
        if not _installed() and programs.can_use_apt():
            programs.from_apt("postgresql")
        return _installed() or programs.from_conda("postgres", "postgresql") / "postgres"

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str) -> str:
        return f"postgresql://{self.username}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self) -> str:
        """Create an empty database, and return its URL."""
        name = f"test_{secrets.token_hex(6)}"
        run(self._program.with_name("psql"), "-X", "-c", f"CREATE DATABASE {name}", self.url)
        return self.url_of(name)

    def _prepare(self) -> None:
        (self.folder / "password").write_text(self.password)
        hand_over(self.folder)
        login = ["-U", self.username, "--pwfile=password", "-A", "scram-sha-256"]
        flags = ["-D", "data", "-E", "UTF8", "--locale=C", "--no-sync"]
        user = as_user(unprivileged_account().pw_name)
        run(self._program.with_name("initdb"), *login, *flags, cwd=self.folder, **user)

    def _launch(self) -> None:
        address = ["-h", self.host, "-p", str(self.port), "-k", ""]
        settings = [f"--fsync={self._fsync}", "--max_connections=300"]
        self._spawn(
            [self._program, "-D", "data", *address, *settings],
            user=unprivileged_account().pw_name,
            # SIGKILL would leave its shared memory behind.
            stop_signal=signal.SIGQUIT,
        )

    def _ready(self) -> bool:
        probe: Command = [self._program.with_name("pg_isready"), "-q", "-d", self.url]
        return subprocess.call(probe) == 0

"""What differs between the databases that can hold a state."""

from abc import ABC, abstractmethod

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from filebell.model.errors import StateError


class Backend(ABC):
    """All methods block, and run in the database's own thread."""

    name: str
    """How messages call this state; without secrets."""

    is_durable = True

    @abstractmethod
    def connect(self) -> Connection:
        """Open the database, with its schema up to date."""

    @abstractmethod
    def begin(self, connection: Connection, *, writes: bool) -> None: ...

    @abstractmethod
    def explain(self, error: DBAPIError) -> StateError: ...

    @abstractmethod
    def has_news(self, connection: Connection) -> bool:
        """Whether another process may have committed since the last call."""

    @abstractmethod
    def appear(self, node: str) -> None:
        """Make `is_alive` true for this node, for as long as this process lives."""

    @abstractmethod
    def disappear(self, node: str) -> None: ...

    @abstractmethod
    def is_alive(self, node: str, silent_for: float) -> bool: ...

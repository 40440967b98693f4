"""The tables. A change here needs a migration, and a test proves that the two agree."""

from filebell.state.schema import listening, nodes
from filebell.state.schema.base import metadata

__all__ = ["listening", "metadata", "nodes"]

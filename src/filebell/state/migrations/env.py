"""Alembic runs this, on the connection that `alembic_config` was given."""

from alembic import context

from filebell.state.migrations import version
from filebell.state.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=version.name,
    render_as_batch=True,
)
context.run_migrations()

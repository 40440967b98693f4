"""The commands that work on a state as a whole."""

import click

from filebell.cli.options import config_option, json_option
from filebell.cli.output import print_json, say


@click.group()
def state() -> None:
    """Back up the state, or move it to another database.

    \b
    Examples:
      filebell state copy filebell.db backup.db
    """


@state.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@json_option
@config_option
def copy(source: str, target: str, as_json: bool, config: str | None) -> None:
    """Copy a whole state, as it is at one moment.

    Each is the path of a SQLite file or a postgresql:// URL, and TO must be new or empty. A backup
    can be taken while the service runs; to move to TO, stop the service first.

    \b
    Examples:
      filebell state copy filebell.db backup.db
      filebell state copy filebell.db postgresql://filebell@db.example.com/filebell
    """
    from filebell.state.copying import copy_state
    from filebell.state.database import backend_for

    rows = copy_state(source, target)
    old, new = backend_for(source).name, backend_for(target).name
    if as_json:
        print_json([{"from": old, "to": new, "rows": rows}])
    else:
        counts = f"files: {rows['entries']:,}, events: {rows['events']:,}, jobs: {rows['jobs']:,}"
        say(f"copied {old} to {new} ({counts})")


COMMANDS = [state]

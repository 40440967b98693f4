"""Turns a config file into a `Config`, or into the list of all that is wrong with it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from filebell.model.errors import ConfigError
from filebell.service.config.checks import (
    check_addresses,
    check_flows,
    check_listener,
    check_options,
    completed,
)
from filebell.service.config.definitions import (
    Config,
    ServiceSettings,
    define_connection,
    define_flow,
    define_listener,
    from_base,
    only,
    unknown_keys,
)
from filebell.service.config.document import read_document
from filebell.service.config.presets import Presets
from filebell.service.config.problems import Problems
from filebell.service.config.variables import Expansion

T = TypeVar("T")
Tables = dict[str, dict[str, Any]]

_SECTIONS = ("connections", "listeners", "flows")


def load_config(path: str | os.PathLike[str]) -> Config:
    """Raises one `ConfigError` with a line for each problem. It blocks, but never connects."""
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(path):
        raise ConfigError(f"there is no {path}; name another with -c, or run `filebell init`")
    problems, found = Problems(), Problems()
    expansion = Expansion(os.path.dirname(path), problems)
    document = expansion.expand(_with_presets(read_document(path), problems))
    config = _build(path, document, found)
    problems.extend(expansion.discreet(x) for x in found.lines if not expansion.is_consequence(x))
    problems.raise_any()
    return completed(config)


def _with_presets(document: dict[str, Any], problems: Problems) -> dict[str, Any]:
    presets = Presets(_tables(document, "presets", problems), problems)
    known = {*ServiceSettings.model_fields, *_SECTIONS, "presets"}
    problems.extend(unknown_keys(document, known, ""))
    own = only(document, ServiceSettings.model_fields)
    result = {key: presets.apply(value, key) for key, value in own.items()}
    for section in _SECTIONS:
        tables = _tables(document, section, problems).items()
        result[section] = {name: presets.apply(x, f"{section}.{name}") for name, x in tables}
    return result


def _tables(document: Mapping[str, Any], section: str, problems: Problems) -> Tables:
    tables = document.get(section, {})
    if not isinstance(tables, dict):
        problems.add(section, f"write each as a table, [{section}.NAME]")
        return {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            problems.add(f"{section}.{name}", f"this key belongs in a table, [{section}.NAME]")
    return {name: table for name, table in tables.items() if isinstance(table, dict)}


def _build(path: str, document: dict[str, Any], problems: Problems) -> Config:
    config = _service(path, document, problems)
    base, has_smtp = config.base, "smtp" in document
    problems.extend(check_addresses(config.alert, "alert", has_smtp=has_smtp))

    connections = _each(
        document["connections"], lambda name, x: define_connection(name, x, base), problems
    )
    for name, location in connections.items():
        problems.extend(check_options(location, f"connections.{name}"))
    # Stand-ins for those that are broken, so that what names them is not blamed as well.
    usable = {name: define_connection("_", {"url": "."}, base) for name in document["connections"]}
    usable |= connections

    listeners = _each(
        document["listeners"], lambda name, x: define_listener(name, x, base, usable), problems
    )
    for listener in listeners.values():
        problems.extend(check_listener(listener, usable, has_smtp=has_smtp))
    stand_in = define_listener("_", {"url": "."}, base, {})
    named = dict.fromkeys(document["listeners"], stand_in) | listeners

    flows = _each(document["flows"], define_flow, problems)
    problems.extend(check_flows(flows, named, base, usable, has_smtp=has_smtp))
    return replace(config, connections=connections, listeners=listeners, flows=flows)


def _service(path: str, document: dict[str, Any], problems: Problems) -> Config:
    base, settings = os.path.dirname(path), ServiceSettings()
    values = only(document, ServiceSettings.model_fields)
    if isinstance(smtp := values.get("smtp"), dict) and "ca_file" in smtp:
        values["smtp"] = smtp | {"ca_file": from_base(smtp["ca_file"], base)}
    with problems.at():
        settings = ServiceSettings.parse(values)
    if not settings.state.strip():
        problems.add("state", "name a file, or drop the key")
    state = settings.state if "://" in settings.state else from_base(settings.state, base)
    return Config(path, base, **dict(settings.model_copy(update={"state": state})))


def _each(
    tables: Tables, define: Callable[[str, dict[str, Any]], T], problems: Problems
) -> dict[str, T]:
    defined = {}
    for name, table in tables.items():
        with problems.at():
            defined[name] = define(name, table)
    return defined

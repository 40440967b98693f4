"""Jinja, sandboxed, and given only plain data."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.filters import do_urlencode
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from filebell.flows.templates import Escape, Trusted
from filebell.flows.views import FILE_FIELDS, VARIABLES
from filebell.model.errors import ConfigError, describe
from filebell.model.settings import did_you_mean
from filebell.model.variables import Piece

# Stands in for a `${…}` while the text is parsed. It is a valid name, so it can be anywhere.
_MARK = re.compile(r"_filebell_piece_(\d+)_")
_ESCAPE = "_filebell_escape"


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A step called `copy` or a parameter called `items` must win over the dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


@jinja2.pass_context
def _escaped(context: jinja2.runtime.Context, value: object) -> object:
    escape: Callable[[str], str] | None = context.get(_ESCAPE)
    return value if escape is None or isinstance(value, Trusted) else escape(str(value))


_environment = _Environment(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    finalize=_escaped,
    # Shell scripts are full of `{#`.
    comment_start_string="\0#",
)
_environment.filters["fromjson"] = json.loads
_environment.filters["urlencode"] = lambda value: Trusted(do_urlencode(value))


class Compiled:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._source = "".join(
            piece.text if piece.written is None else f"_filebell_piece_{index}_"
            for index, piece in enumerate(pieces)
        )
        try:
            self._tree = self._parse([piece.text for piece in pieces])
            self.names = _names_in(self._tree)
            self._template = _environment.from_string(self._parse([p.text for p in pieces]))
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(f"not a valid template: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise ConfigError("not a valid template: it is nested too deeply") from None

    def render(self, variables: Mapping[str, Any], escape: Escape | None) -> str:
        return self._render(self._template, {**variables, _ESCAPE: escape})

    def render_shown(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._render(self._shown, variables)
        except ConfigError:
            return self._written

    def leading(self) -> Iterator[tuple[str, str]]:
        """Its first parts, each as (text, "") or ("", dotted name), while they are that simple."""
        for statement in self._tree.body[:1]:
            for node in statement.nodes if isinstance(statement, nodes.Output) else ():
                if isinstance(node, nodes.TemplateData):
                    yield node.data, ""
                else:
                    yield "", _dotted(node)

    @cached_property
    def _shown(self) -> jinja2.Template:
        return _environment.from_string(self._parse([p.written or "" for p in self._pieces]))

    @property
    def _written(self) -> str:
        return "".join(piece.written or piece.text for piece in self._pieces)

    def _parse(self, values: Sequence[str]) -> nodes.Template:
        tree: nodes.Template = _Filling(values).visit(_environment.parse(self._source))
        tree.set_environment(_environment)
        return tree

    def _render(self, template: jinja2.Template, variables: Mapping[str, Any]) -> str:
        try:
            return template.render(variables)
        except Exception as error:
            cause = error.message if isinstance(error, jinja2.TemplateError) else describe(error)
            raise ConfigError(f"cannot fill in {self._written[:200]!r}: {cause}") from None


class _Filling(NodeTransformer):
    """Puts the values in after parsing, so that they are only ever data."""

    def __init__(self, values: Sequence[str]) -> None:
        self._values = values

    def _fill(self, text: str) -> str:
        return _MARK.sub(lambda found: self._values[int(found[1])], text)

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Node:
        return nodes.TemplateData(self._fill(node.data), lineno=node.lineno)

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        is_text = isinstance(node.value, str)
        return nodes.Const(self._fill(node.value), lineno=node.lineno) if is_text else node

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if not _MARK.search(node.name):
            return node
        text = self._fill(node.name)
        with suppress(ValueError):
            if isinstance(value := json.loads(text.lower()), int | float):
                return nodes.Const(value, lineno=node.lineno)
        return nodes.Const(text, lineno=node.lineno)


def _names_in(tree: nodes.Template) -> frozenset[str]:
    names = meta.find_undeclared_variables(tree)
    for name in sorted(names - set(VARIABLES)):
        advice = did_you_mean(name, VARIABLES) or f"; there are {', '.join(VARIABLES)}"
        raise ConfigError(f"unknown variable {name!r}{advice}")
    attributes = list(tree.find_all(nodes.Getattr))
    for node in attributes:
        if "file" in names and _dotted(node.node) == "file" and node.attr not in FILE_FIELDS:
            raise ConfigError(f"a file has no {node.attr!r}{did_you_mean(node.attr, FILE_FIELDS)}")
    words = [node.attr for node in attributes] + [c.value for c in tree.find_all(nodes.Const)]
    wants_local = "local" in words and names & {"file", "files", "members", "event"}
    return frozenset(names | {"local"} if wants_local else names)


def _dotted(node: nodes.Node) -> str:
    if isinstance(node, nodes.Getattr):
        return f"{_dotted(node.node)}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) else "?"

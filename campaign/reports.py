"""Prints what a run found."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

from campaign.checker import Verdict
from campaign.checker.rules import Kind
from campaign.running import Outcome

_MOST_SHOWN = 30


def show_outcome(outcome: Outcome) -> None:
    kinds = Counter(fault.kind for fault in outcome.faults)
    show("Faults", {"all": kinds.total(), **dict(kinds.most_common())})
    show("Run", outcome.notes)
    show_verdict(outcome.verdict)


def show_verdict(verdict: Verdict) -> None:
    show("Checked", verdict.counts)
    show("Findings", {kind: verdict.kinds[kind] for kind in get_args(Kind)})
    for kind, feed, path, detail in verdict.findings[:_MOST_SHOWN]:
        print(f"{kind}: {feed} {path!r}: {detail}")


def show(title: str, figures: Mapping[Any, object]) -> None:
    print(title)
    for name, value in figures.items():
        print(f"  {name:<42}{value:,}" if isinstance(value, int) else f"  {name:<42}{value}")

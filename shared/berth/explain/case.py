"""What the function for one cause is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.engine.gangs.domains import domain_text, nodes_in
from berth.engine.plugin import Objection
from berth.engine.state.arrays import Mask
from berth.explain.answer import Advice, Diagnosis
from berth.explain.context import PodContext
from berth.explain.filter_results import FilterResults
from berth.explain.new_nodes import pool_of, pool_text
from berth.model.pod import Pod
from berth.words import listed

Remedy = Callable[[], Advice | None]
"""Tries one kind of advice on the engine, and leaves the engine as it was."""


class Finding(NamedTuple):
    diagnosis: Diagnosis
    remedies: tuple[Remedy, ...]
    """In the order to try them. They are the costly part, and run only for `berth why`."""
    row: int | None = None
    """The node that comes nearest, of those that the pod is meant for."""


def finding(code: str, text: str, *remedies: Remedy, **figures: str) -> Finding:
    return Finding(Diagnosis(code, text, figures), remedies)


@dataclass(frozen=True)
class Case:
    """A pod, and the last nodes that were left to it. One kind of cause rules out all of them."""

    results: FilterResults
    nodes: Mask
    objections: list[Objection]
    """Those of that kind, the one that rules out most of `nodes` first."""
    meant: Mask
    """The nodes that its selectors, devices and tolerations allow, which include `nodes`."""
    obstacle_of: Callable[[Pod], str]
    """The text of the diagnosis for a changed copy of the pod."""

    @property
    def context(self) -> PodContext:
        return self.results.context

    @property
    def pod(self) -> Pod:
        return self.context.pod

    @cached_property
    def rows(self) -> list[int]:
        """Of `nodes`, the nearest to fitting first."""
        return [row for row in self.results.nearest_rows if self.nodes[row]]

    @property
    def detail(self) -> str:
        """To end a text with: the main objection's figures on the nearest node."""
        first = self.objections[0]
        row = next(row for row in self.rows if first.nodes[row])
        example = f"; for example, on {self.context.node(row).name}" * (len(self.rows) > 1)
        return f"{example}: {first.detail(row)}"

    @cached_property
    def the_nodes(self) -> str:
        """Such as "the 9 nodes that it may use (pool=web)"."""
        which = "that it may use" if np.array_equal(self.nodes, self.meant) else "left to it"
        domain = self.pod.gang.within if self.pod.gang else ()
        if domain and not (self.nodes & ~nodes_in(self.context.table, domain)).any():
            which += f" in {domain_text(domain)}"
        return described(self.context, self.nodes, which)

    @property
    def each_node(self) -> str:
        """The same as a singular subject."""
        return f"each of {self.the_nodes}" if len(self.rows) > 1 else self.the_nodes


def described(context: PodContext, nodes: Mask, which: str) -> str:
    rows = np.flatnonzero(nodes).tolist()
    if len(rows) == 1:
        return f"the only node {which} ({context.node(rows[0]).name})"
    pools = {pool_of(context.node(row)) for row in rows}
    named = "" if "" in pools else f" ({listed([*map(pool_text, sorted(pools))], 2)})"
    return f"the {len(rows):,} nodes {which}{named}"

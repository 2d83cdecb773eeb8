"""The summary of `berth backtest`, for the terminal and for its page."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from berth.history.backtest.answer import Backtest, Figures
from berth.words import clock, counted, duration
from berth_cli.output.table import print_answer, print_notes, print_section

_Cell = Callable[[Figures], str]


def print_backtest(found: Backtest, candidate: str) -> None:
    print_answer(headline(found, candidate))
    print_section(period(found), [("", "RECORDED", "CANDIDATE"), *comparison(found)], right=[1, 2])
    print_section("Assumed", ([each] for each in found.assumptions))
    print_notes(found.notes)


def period(found: Backtest) -> str:
    return f"From {clock(found.since)} to {clock(found.until)}"


def headline(found: Backtest, candidate: str) -> str:
    old, new = found.recorded, found.candidate
    is_flattered = found.ended_unpreempted and new.preemptions < old.preemptions
    victims = counted(found.ended_unpreempted, "pod")
    warning = f" That is too good: it gets the room of {victims} that it does not preempt."
    return (
        f"Under {candidate}, {new.nodes_in_use:,.1f} nodes would have been in use on average "
        f"(recorded: {old.nodes_in_use:,.1f}), and {new.never_placed:,} of {new.pods:,} pods never "
        f"placed (recorded: {old.never_placed:,} of {old.pods:,})."
    ) + warning * bool(is_flattered)


def comparison(found: Backtest) -> Iterator[tuple[str, str, str]]:
    sides = old, new = found.recorded, found.candidate
    cells: dict[str, _Cell] = {
        "Pods": lambda side: f"{side.pods:,}",
        "Pods never placed": lambda side: f"{side.never_placed:,}",
        "Wait of placed pods, median": lambda side: _wait(side.wait_p50_seconds),
        "Wait of placed pods, 95th percentile": lambda side: _wait(side.wait_p95_seconds),
        "Pods waiting, mean": lambda side: f"{side.waiting_pods:,.1f}",
        "Pods preempted": lambda side: f"{side.preemptions:,}",
        "Nodes in use, mean": lambda side: f"{side.nodes_in_use:,.1f}",
        "Nodes in use, peak": lambda side: f"{side.peak_nodes_in_use:,}",
    }
    yield from ((title, cell(old), cell(new)) for title, cell in cells.items())
    for name in old.allocation | new.allocation:
        before, after = (_share(side.allocation, name) for side in sides)
        yield f"{name} allocated, of all nodes", before, after
        before, after = (_share(side.allocation_in_use, name) for side in sides)
        yield f"{name} allocated, of nodes in use", before, after


def _share(shares: dict[str, float], name: str) -> str:
    return f"{shares[name]:.1f}%" if name in shares else "-"


def _wait(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.2f}s" if seconds < 10 else duration(timedelta(seconds=seconds))

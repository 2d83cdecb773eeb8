"""The waiting pods for the terminal: a paragraph for each workload and cause."""

import shutil
import sys
import textwrap
from datetime import datetime

import click

from berth.client.types import Diagnosed, Pending
from berth.words import clock, counted, duration
from berth_cli.output.table import print_answer, print_notes
from berth_cli.output.text import print_json, printable, tell

_WIDTH_MAX = 100


def print_pending(found: Pending, *, is_past: bool = False) -> None:
    assert found.as_of is not None
    where = f" in {found.namespace}" if found.namespace else ""
    if is_past:
        waited = counted(found.count, "pod")
        print_answer(f"At {clock(found.as_of)}, {waited} waited for a node{where}.")
    elif found.count:
        verb = "waits" if found.count == 1 else "wait"
        print_answer(f"{counted(found.count, 'pod')} {verb} for a node{where}.")
    else:
        print_answer(f"No pod waits for a node{where}.")
    for group in found.diagnoses:
        _print_group(group, found.as_of)
    if found.others:
        click.echo()
        print_answer("These do not run either, for reasons outside the scheduler.")
    for group in found.others:
        _print_group(group, found.as_of)
    print_notes(found.notes)


def print_pending_json(found: Pending) -> None:
    for group in found.diagnoses:
        for each in group.pods:
            diagnosis = each.diagnosis or group.diagnosis
            print_json({"pod": each.pod, "since": each.since, "diagnosis": diagnosis})
    tell(f"{g.namespace}/{g.name}: {g.diagnosis.text}" for g in found.others if g.diagnosis)
    tell(found.notes)


def _print_group(group: Diagnosed, now: datetime) -> None:
    diagnosis, advice = group.diagnosis, group.advice
    facts = [
        counted(len(group.pods), "pod") if group.pods else "",
        duration(now - group.since) if group.since else "",
        click.style(diagnosis.code, "yellow") if diagnosis else "",
    ]
    name = click.style(printable(f"{group.namespace}/{group.name}"), "cyan")
    click.echo("\n" + "  ".join(filter(None, [name, *facts])))
    if diagnosis:
        lead = f"{group.pods[0].pod.name}: " if any(each.diagnosis for each in group.pods) else ""
        text = lead + diagnosis.text
        _print_text(f"{text if lead else text[0].upper() + text[1:]}.")
    else:
        said = f" Its scheduler last said: {group.message}" if group.message else ""
        scheduler = group.scheduler or "its scheduler"
        _print_text(f"A node can take it, but {scheduler} has not bound it yet.{said}")
    if advice:
        _print_text(advice.text)
        for command in advice.commands:
            click.echo(f"    {printable(command)}")


def _print_text(text: str) -> None:
    """Wrapped on a terminal only, so that a pipe gets it as one line."""
    lines = [printable(text)]
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _WIDTH_MAX) - 2
        lines = textwrap.wrap(lines[0], width, break_long_words=False, break_on_hyphens=False)
    click.echo("\n".join(f"  {line}" for line in lines))

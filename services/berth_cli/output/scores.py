"""A decision's best nodes, with a column for each plugin that scored them."""

import click

from berth.model.decision import Decision
from berth_cli.output.table import Table
from berth_cli.output.text import printable

_SHORT_NAMES = {"NodeResourcesFit": "Fit", "NodeResourcesBalancedAllocation": "Balanced"}


def print_scores(decision: Decision) -> None:
    verdict = f"goes to {decision.node}" if decision.node else f"is {decision.outcome}"
    click.secho(printable(f"{decision.pod} {verdict}: {decision.message}"), bold=True)
    if decision.candidates:
        plugins = list(decision.candidates[0].scores)
        Table(["NODE", "TOTAL", *(_SHORT_NAMES.get(name, name) for name in plugins)]).print(
            [best.node, str(best.total), *(str(best.scores[name]) for name in plugins)]
            for best in decision.candidates
        )
        if decision.reasons:
            counted = ", ".join(f"{count} {reason}" for reason, count in decision.reasons.items())
            click.echo(printable(f"Ruled out: {counted}"))
    click.echo()

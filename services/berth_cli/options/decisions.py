"""The flags that choose decisions."""

from typing import get_args

import click

from berth.model.decision import Outcome
from berth_cli.options import flags, option
from berth_cli.options.times import TIME_FORMS, time_option

namespace_option = option("-n", "--namespace", metavar="NAME", help="Only pods of this namespace.")
period_options = flags(
    time_option("--since", f"Decided at or after TIME: {TIME_FORMS}."),
    time_option("--until", "Decided before TIME."),
)
filter_options = flags(
    namespace_option,
    option("--pod", metavar="[NS/]NAME", help="Only pods of this name."),
    option("--node", metavar="NAME", help="Only pods placed on this node."),
    option("--outcome", type=click.Choice(get_args(Outcome)), help="Only this outcome."),
    period_options,
)

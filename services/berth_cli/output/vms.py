"""The answer of `berth vm` for the terminal."""

from berth.explain.words import clock, counted, gigahertz, listed
from berth.whatif.answer import Vms, VmVerdict
from berth_cli.output.layout import print_answer, print_section

_HEADER = ["VM", "NODE", "FIXED FREQUENCY", "HINT", "BEST HINT", "CAN MIGRATE TO"]
_TARGETS_SHOWN = 3


def print_vms(found: Vms) -> None:
    stuck, total = [vm for vm in found.vms if not vm.target_count], len(found.vms)
    if stuck:
        verb = "has" if len(stuck) == 1 else "have"
        print_answer(f"{len(stuck):,} of {counted(total, 'VM')} {verb} no migration target.")
    else:
        print_answer(f"{'The VM' if total == 1 else f'All {total:,} VMs'} can migrate.")
    print_section(f"As of {clock(found.as_of)}", [_HEADER, *map(_row, found.vms)])
    print_section("No migration target", ([_title(vm), vm.obstacle or ""] for vm in stuck))
    print_section(
        "Why a fixed frequency", ([_title(vm), vm.reason] for vm in found.vms if vm.reason)
    )


def _title(vm: VmVerdict) -> str:
    return f"{vm.namespace}/{vm.name}"


def _row(vm: VmVerdict) -> list[str]:
    node = vm.node or (f"({vm.starts_on})" if vm.starts_on else "-")
    hint = gigahertz(vm.hint, beside=vm.best_hint or 0) if vm.hint else "-"
    best = "-"
    if vm.best_hint:
        nodes = counted(vm.best_hint_nodes, "node")
        best = f"{gigahertz(vm.best_hint, beside=vm.hint or 0)} ({nodes})"
    hidden = vm.target_count - _TARGETS_SHOWN
    targets = [*vm.targets[:_TARGETS_SHOWN], *([f"{hidden:,} more"] if hidden > 0 else [])]
    return [
        _title(vm),
        node,
        "no" if vm.requirement == "none" else f"for {vm.requirement}",
        hint + " (assumed)" * bool(vm.hint and vm.hint_assumed),
        best,
        listed(targets, len(targets)) or "nowhere",
    ]

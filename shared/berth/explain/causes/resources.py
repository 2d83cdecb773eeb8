"""The pod's requests: too large for its nodes, or more than they have free."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.resources import Columns, ResourceIndex, taken_by
from berth.engine.state.table import Index, NodeTable
from berth.engine.state.tally import Tally
from berth.explain.advice.adding import add_larger_node, add_node
from berth.explain.advice.commands import kubectl, set_request
from berth.explain.advice.edits import edit_pod
from berth.explain.advice.moving import move_pods, wait_for_terminating
from berth.explain.answer import Advice
from berth.explain.case import Case, Finding, described, finding
from berth.explain.filter_results import FilterResults
from berth.explain.spelling import corrected
from berth.model.eviction import is_node_agent
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY, PODS, is_extended
from berth.model.reasons import Cause
from berth.words import amount, listed, quantity

_GI = 2**30


class _AgentRequests(Index):
    """What DaemonSet and static pods take, which no other pod can ever have."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.taken: Tally[str] = Tally(table.size)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        if is_node_agent(pod):
            for name, value in pod.requests.items():
                self.taken.add(name, row, sign * value)


def _columns(table: NodeTable, name: str) -> Columns:
    return table.index(ResourceIndex).columns(name)


def _room_when_empty(table: NodeTable, name: str) -> Numbers:
    return _columns(table, name).allocatable - table.index(_AgentRequests).taken.column(name)


def _lacking(results: FilterResults) -> list[str]:
    return [each.figures[0] for each in results.with_code(Cause.INSUFFICIENT_RESOURCE)]


def without_devices(results: FilterResults) -> Mask:
    table = results.context.table
    missing = np.zeros(table.size, np.bool_)
    for name in filter(is_extended, _lacking(results)):
        missing |= ~_columns(table, name).offered
    return missing


def too_small(results: FilterResults) -> Mask:
    table, pod = results.context.table, results.context.pod
    small = np.zeros(table.size, np.bool_)
    for name in _lacking(results):
        small |= _room_when_empty(table, name) < pod.requests[name]
    return small


def _requested(pod: Pod, name: str) -> str:
    return f"{amount(name, pod.requests[name], up=True)} {name}"


def not_offered(case: Case) -> Finding:
    table, pod = case.context.table, case.pod
    devices = [each.figures[0] for each in case.objections if is_extended(each.figures[0])]
    name = min(devices, key=lambda name: _columns(table, name).offered[case.nodes].sum())
    offering, lead = _columns(table, name).offered, f"it requests {_requested(pod, name)}"
    if offering[case.nodes].any():
        text = f"it requests {listed(devices)}, which no node that it may use has together"
        return finding("too-large", text, resource=name)
    nodes = map(case.context.node, case.rows)
    if broken := [node.name for node in nodes if _should_offer(node, name)]:
        text = (
            f"{lead}, which {listed(sorted(broken))} should offer, but no device is reported there"
        )
        check = f"Check that the device plugin for {name} runs on {min(broken)}, and read its log."
        on_node = f"--field-selector=spec.nodeName={min(broken)}"
        advice = Advice("repair-node", check, None, (kubectl("get", "pods", "-A", on_node),))
        return finding("device-not-reported", text, lambda: advice, resource=name)
    if offering.any():
        others = described(case.context, offering, "with any")
        return finding(
            "too-large",
            f"{lead}, but its selectors rule out {others}",
            partial(add_larger_node, case),
            resource=name,
        )
    known = {
        each for node in case.context.engine.ledger.nodes.values() for each in node.allocatable
    }
    right = corrected(name, known)
    if right is None or not _columns(table, right).offered.any():
        text = (
            f"{lead}, which no node offers, so either such nodes or their device plugin is missing"
        )
        return finding("too-large", text, partial(add_larger_node, case), resource=name)
    requests = {right if key == name else key: value for key, value in pod.requests.items()}
    change = f"Change {name} to {right} in its resources"
    fixed = replace(pod, requests=requests)
    remedy = partial(edit_pod, case, "correct-resource", change, fixed, sure=True)
    text = f"it requests {name}, which no node offers, but some offer {right}"
    return finding("misspelled-resource", text, remedy, written=name, meant=right)


def _should_offer(node: Node, name: str) -> bool:
    """A kubelet lists the resource as 0 once its plugin has gone, and GPU pools are tainted so."""
    listed_or_tainted = name in node.allocatable or any(taint.key == name for taint in node.taints)
    return listed_or_tainted and not node.allocatable.get(name)


def too_large(case: Case) -> Finding:
    table, pod = case.context.table, case.pod
    names = [name for each in case.objections if (name := each.figures[0]) != PODS]
    rooms = {name: np.where(case.nodes, _room_when_empty(table, name), -np.inf) for name in names}
    beyond = [name for name in names if rooms[name].max() < pod.requests[name]]
    if not beyond:
        both = listed([_requested(pod, name) for name in names])
        text = f"it requests {both}, and {case.each_node} is too small for one of those"
        return finding("too-large", text, partial(add_larger_node, case))
    name = next((name for name in beyond if _intended(pod, name)), beyond[0])
    row = int(rooms[name].argmax())
    whole, room = _columns(table, name).exact_allocatable.item(row), max(int(rooms[name][row]), 0)
    largest = f"the largest of {case.the_nodes}" if len(case.rows) > 1 else case.the_nodes
    text = f"it requests {_requested(pod, name)}, and {largest} has {amount(name, whole)}"
    if whole >= pod.requests[name]:
        text += f", of which DaemonSets leave {amount(name, room)}"
    figures = {"requested": quantity(name, pod.requests[name]), "largest": quantity(name, whole)}
    remedy = partial(_correct_unit, case, name) if _intended(pod, name) else None
    return finding(
        "too-large", text, remedy or partial(add_larger_node, case), resource=name, **figures
    )


def _intended(pod: Pod, name: str) -> int | None:
    """The request without its slip of units, if it is a round figure out of all proportion.

    The remainder stays, since it belongs to other containers.
    """
    cores, memory = pod.requests.get(CPU, 0) / 1000, pod.requests.get(MEMORY, 0)
    if name == CPU and memory < cores * _GI / 4:
        whole, rest = divmod(pod.requests[CPU], 1000)
        return whole + rest if whole >= 250 or (whole and whole % 50 == 0) else None
    if name == MEMORY and memory > max(cores, 1) * 64 * _GI:
        if memory % 10**9 == 0 and memory % _GI:
            return memory // 1000
        whole, rest = divmod(memory, _GI)
        return whole * 2**20 + rest if whole >= 100 else None
    return None


def _correct_unit(case: Case, name: str) -> Advice | None:
    pod, old, new = case.pod, case.pod.requests[name], _intended(case.pod, name)
    assert new is not None
    limit = _intended(replace(pod, requests=pod.requests | {name: pod.limits.get(name, 0)}), name)
    limits = pod.limits | ({name: limit} if limit else {})
    fixed = replace(pod, requests=pod.requests | {name: new}, limits=limits)
    text = f"That looks like a slip of units: write {quantity(name, new)} for {quantity(name, old)}"
    if len(pod.images) > 1:
        units = "in cores where millicores (m)" if name == CPU else "in Gi where Mi"
        text = f"One container's {name} seems to be {units} were meant: correct that"
        text += f" for a total of {quantity(name, new)}"
    commands = set_request(pod, name, new, limit)
    advice = edit_pod(case, "lower-request", text, fixed, commands, sure=True)
    return advice and replace(advice, text=f"{advice.text} If it is no slip, add a larger node.")


def no_room(case: Case) -> Finding:
    table, pod = case.context.table, case.pod
    names = [each.figures[0] for each in case.objections]
    free = {name: _columns(table, name).exact_free[case.nodes].clip(0).tolist() for name in names}
    short = [name for name in names if sum(free[name]) < taken_by(pod, name)]
    wait, add, move = (partial(try_, case) for try_ in (wait_for_terminating, add_node, move_pods))
    name = (short or names)[0]
    total, most = amount(name, sum(free[name])), amount(name, max(free[name]))
    figures = {"resource": name, "requested": quantity(name, taken_by(pod, name)), "free": total}
    if short:
        if name == PODS:
            text = f"{case.each_node} has reached its limit of pods{case.detail}"
        else:
            many = len(case.rows) > 1
            left = f"only {total} free{' between them' * many}" if sum(free[name]) else "none free"
            text = f"it requests {_requested(pod, name)}, and {case.the_nodes}"
            text += f" {'have' if many else 'has'} {left}"
        return finding("full", text, wait, add, move, **figures)
    if max(free[name]) < taken_by(pod, name):
        text = f"it requests {_requested(pod, name)}, and {case.the_nodes} have {total} free"
        text += f" between them, but at most {most} on any one"
    else:
        needs = listed(["a pod slot" if n == PODS else _requested(pod, n) for n in names])
        text = f"it needs {needs}, which {case.the_nodes} have free, but not on any one node"
    return finding("fragmented", text, wait, move, add, **figures)

"""`berth capacity` and `berth plan`: gets the cluster's state and asks `berth.capacity`."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime
from typing import TypeVar, get_args

from msgspec.structs import replace

from berth.capacity import groups
from berth.capacity.adding import plan_additions, waiting_pods
from berth.capacity.answer import AddPlan, Capacity, RemovePlan
from berth.capacity.removing import plan_removal
from berth.capacity.trials import Search
from berth.client.types import JobProgress
from berth.errors import CannotTellError, InputError
from berth.events.ledger import Ledger
from berth.files.documents import Document
from berth.manifests import read_manifests
from berth.model.pod import Pod
from berth.model.policies import PolicyObject
from berth.model.workload import workload_of
from berth.questions import release
from berth.questions.capacity_requests import AddRequest, CapacityQuestion, RemoveRequest
from berth.questions.node_types import read_types
from berth.questions.source import ClusterSource, engine_of
from berth.questions.what_if import placer_at
from berth.tsc.hints import Hinter
from berth.whatif.additions import add_objects
from berth.whatif.draining import choose_nodes
from berth.whatif.placing import Placer, clauses
from berth.words import listed

API_PODS_MAX = 10_000
API_NODES_MAX = 2000
_ELSEWHERE = "ask with `kubectl berth` or --from, which have no such limit"
_PROGRESS_SECONDS = 0.5

Plan = TypeVar("Plan")


def require_nodes_and_pods(ledger: Ledger) -> None:
    if reasons := [ledger.unread[kind] for kind in ("Node", "Pod") if kind in ledger.unread]:
        raise CannotTellError(", and ".join(reasons))


def capacity(source: ClusterSource, question: CapacityQuestion) -> Capacity:
    ledger, now, notes = source.state_at(question.at)
    require_nodes_and_pods(ledger)
    if question.by:
        groups.check_label(ledger.nodes.values(), question.by)
    found = groups.capacity(ledger, now, question.by, question.usage_seconds)
    found = replace(found, notes=(*found.notes, *notes))
    unread = [ledger.unread[k] for k in ("ResourceSlice", "ResourceClaim") if k in ledger.unread]
    if unread and (
        ledger.objects["ResourceSlice"]
        or any(pod.resource_claims or pod.extended_resource_claim for pod in ledger.pods.values())
    ):
        answer = f"Cannot tell which devices are free: {clauses(unread)}. {found.answer}"
        return replace(found, answer=answer, unknown=tuple(unread))
    return found


def plan_add(
    source: ClusterSource, request: AddRequest, at: datetime | None, *, is_limited: bool
) -> Iterator[AddPlan | JobProgress]:
    given = [Document(each.where, each.content) for each in request.node_types]
    types, type_notes = read_types(given) if given else ([], ())
    placer, notes = placer_at(source, at, request.config)
    require_nodes_and_pods(placer.engine.ledger)
    new, unjudged = _files_pods(placer, request, notes, is_limited=is_limited)
    count = len(new) + len(waiting_pods(placer))
    if is_limited and count > API_PODS_MAX:
        limit = f"the api plans for at most {API_PODS_MAX:,}"
        raise InputError(f"there are {count:,} pods to place, and {limit}; {_ELSEWHERE}")
    yield JobProgress(0, count, "pods given a node")
    plan = yield from _with_progress(plan_additions(placer, new, types, unjudged))
    yield replace(plan, notes=(*type_notes, *plan.notes, *notes))


def _files_pods(
    placer: Placer, request: AddRequest, notes: list[str], *, is_limited: bool
) -> tuple[list[Pod], list[str]]:
    """Adds their other objects to the cluster. Also gives what could not be judged."""
    ledger = placer.engine.ledger
    documents = [Document(each.where, each.content) for each in request.documents]
    if not documents:
        return [], []
    nodes = list(ledger.nodes.values())
    vms = Hinter.of(nodes, ledger.objects)
    policies = [
        x for kind in get_args(PolicyObject) for x in ledger.objects[kind.__name__].values()
    ]
    manifests = read_manifests(
        filter(release.is_installed, documents),
        nodes,
        API_PODS_MAX if is_limited else 150_000,
        [*vms.vms, *vms.kubevirts, *policies],
        namespace=request.namespace or "default",
    )
    added = add_objects(placer.engine, manifests.objects, manifests.admitted, manifests.classless)
    notes += (*manifests.notes, *added.notes)
    namespaces = {pod.namespace for pod in added.pods}
    present = {
        (p.namespace, workload_of(p)) for p in ledger.pods.values() if p.namespace in namespaces
    }
    both = present & {(pod.namespace, each) for pod in added.pods if (each := workload_of(pod))}
    if names := sorted(f"{namespace}/{workload}" for namespace, workload in both):
        notes.append(f"in the cluster already, and counted here on top of that: {listed(names)}")
    if any(
        getattr(each, "namespace", "") in namespaces
        for each in ledger.objects["ResourceQuota"].values()
    ):
        notes.append("ResourceQuotas are not checked; `berth fit` checks them")
    return added.pods, [*manifests.unjudged, *added.unjudged]


def plan_remove(
    source: ClusterSource, request: RemoveRequest, at: datetime | None, *, is_limited: bool
) -> Iterator[RemovePlan | JobProgress]:
    placer, notes = placer_at(source, at, request.config)
    ledger = placer.engine.ledger
    require_nodes_and_pods(ledger)
    selector = request.selector
    names = sorted(ledger.nodes) if selector is None else choose_nodes(ledger.nodes, (), selector)
    if is_limited and len(names) > API_NODES_MAX:
        limit = f"the api plans for at most {API_NODES_MAX:,}; choose fewer with -l"
        raise InputError(f"{len(names):,} nodes could go, and {limit}, or {_ELSEWHERE}")
    yield JobProgress(0, len(names), "nodes tried")
    today = Placer(engine_of(ledger), placer.now) if request.survive else None
    search = plan_removal(
        placer, names, request.survive, today, heed_local_storage=not request.ignore_local_storage
    )
    plan = yield from _with_progress(search)
    yield replace(plan, notes=(*plan.notes, *notes))


def _with_progress(search: Search[Plan]) -> Generator[JobProgress, None, Plan]:
    due = time.monotonic() + _PROGRESS_SECONDS
    with closing(search):
        try:
            while True:
                progress = next(search)
                if time.monotonic() >= due:
                    yield JobProgress(*progress)
                    due = time.monotonic() + _PROGRESS_SECONDS
        except StopIteration as finished:
            plan: Plan = finished.value
    return plan

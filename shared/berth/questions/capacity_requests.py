"""The questions about capacity, as values. See `requests.py`."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from berth.capacity.answer import AddPlan, Capacity, RemovePlan
from berth.client.types import JobProgress
from berth.model.config import Config
from berth.questions.requests import FileObject, Question

if TYPE_CHECKING:
    from berth.questions.source import ClusterSource


class CapacityQuestion(Question[Capacity]):
    route = "/v1/capacity"
    answer_type = Capacity
    reads = "drain"

    by: str | None
    at: datetime | None = None
    usage_seconds: int | None = None
    """How long a usage report counts, if not as the recorded configuration says."""

    def answer(self, source: "ClusterSource") -> Capacity:
        from berth.questions.capacity import capacity

        return capacity(source, self)


class AddRequest(Struct, forbid_unknown_fields=True):
    documents: list[FileObject] = []
    """Workloads to place besides the waiting pods."""
    node_types: list[FileObject] = []
    """Node objects. Without any, the types are the cluster's own pools."""
    config: Config | None = None
    namespace: str | None = None
    """For the objects that name none."""


class AddQuestion(Question[Iterator[AddPlan | JobProgress]]):
    route = "/v1/plan/add"
    answer_type = AddPlan
    reads = "fit"
    streams = True

    body: AddRequest
    at: datetime | None

    def about_namespace(self) -> str | None:
        return self.body.namespace

    def in_namespace(self, current: str) -> Self:
        return replace(self, body=replace(self.body, namespace=self.body.namespace or current))

    def answer(
        self, source: "ClusterSource", is_limited: bool = False
    ) -> Iterator[AddPlan | JobProgress]:
        """`is_limited` is for the api, which refuses a plan that would run for very long."""
        from berth.questions.capacity import plan_add

        return plan_add(source, self.body, self.at, is_limited=is_limited)


class RemoveRequest(Struct, forbid_unknown_fields=True):
    selector: str | None = None
    """As `kubectl -l` takes it. Only these nodes may go."""
    survive: Literal["node", "zone"] | None = None
    ignore_local_storage: bool = False
    config: Config | None = None


class RemoveQuestion(Question[Iterator[RemovePlan | JobProgress]]):
    route = "/v1/plan/remove"
    answer_type = RemovePlan
    reads = "drain"
    streams = True

    body: RemoveRequest
    at: datetime | None

    def answer(
        self, source: "ClusterSource", is_limited: bool = False
    ) -> Iterator[RemovePlan | JobProgress]:
        from berth.questions.capacity import plan_remove

        return plan_remove(source, self.body, self.at, is_limited=is_limited)


class BacktestRequest(Struct, forbid_unknown_fields=True):
    config: Config | None = None
    """The candidate's effective configuration. Without one, the recorded ones are run again."""

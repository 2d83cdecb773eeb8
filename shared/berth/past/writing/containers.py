"""Containers whose requests add up to a pod's. The model keeps only the totals and the images.

Scoring counts a container that names no cpu or memory as asking for a little, so the totals also
fix how many containers name none, and sometimes that one of them must be an init container.
"""

from typing import NamedTuple

from berth.model.pod import Pod
from berth.model.quantity import CPU, HUGEPAGES_PREFIX, MEMORY, Resources
from berth.past.writing.parts import Json, quantities, some

_PADDING = {CPU: 100, MEMORY: 200 * 2**20}


class _Split(NamedTuple):
    inits: list[Resources]
    runners: list[Resources]
    overhead: Resources
    pod_level: Resources


def resource_fields(pod: Pod) -> Json:
    """The fields of a pod's spec that hold its images and its requests."""
    images = pod.images or ("",)
    split = _split(pod, len(images))
    containers = [
        some(name=f"c{number}", image=image, resources=some(requests=quantities(requests)))
        for number, (image, requests) in enumerate(
            zip(images, split.inits + split.runners, strict=True)
        )
    ]
    return some(
        initContainers=containers[: len(split.inits)],
        containers=containers[len(split.inits) :],
        overhead=quantities(split.overhead),
        resources=some(requests=quantities(split.pod_level)),
    )


def _split(pod: Pod, count: int) -> _Split:
    added = {
        name: pod.padded_requests[name] - pod.requests.get(name, 0)
        for name in _PADDING
        if name in pod.padded_requests
    }
    unnamed = [added[name] // _PADDING[name] for name in added if name not in pod.requests]
    needs_init = any(amount % _PADDING[name] for name, amount in added.items())
    runner_count = min(max(unnamed[0] if unnamed else count - needs_init, 1), count)
    split = _Split(
        [{} for _ in range(count - runner_count)], [{} for _ in range(runner_count)], {}, {}
    )
    for name, amount in (pod.container_requests or pod.requests).items():
        if name not in _PADDING:
            split.runners[0][name] = amount
        elif name in pod.requests:
            _share_out(split, name, amount, added.get(name, 0))
    if pod.container_requests is not None:
        split.pod_level.update(
            (name, amount)
            for name, amount in pod.requests.items()
            if name in _PADDING or name.startswith(HUGEPAGES_PREFIX)
        )
    return split


def _share_out(split: _Split, name: str, amount: int, added: int) -> None:
    """So that the real total is `amount`, and padding adds `added` to it."""
    silent_count = -(-added // _PADDING[name])
    hidden_by_init = silent_count * _PADDING[name] - added
    naming = split.runners[: len(split.runners) - silent_count]
    for requests in (*split.inits, *naming):
        requests[name] = 0
    (naming[0] if naming else split.overhead)[name] = amount - hidden_by_init
    if hidden_by_init:
        split.inits[0][name] = amount if naming else hidden_by_init

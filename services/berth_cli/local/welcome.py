"""What `berth up` says once Berth is ready."""

import shlex

from berth_cli.local.system import System

_DEMO = """\
The control plane is real (etcd, kube-apiserver, kube-controller-manager).
The kubelets are simulated: pods show as Running, but no container runs.
"""
_CLUSTER = """\
Berth places only the pods whose spec.schedulerName names one of its profiles (by default, berth).
"""
_OBSERVING = """\
Berth only observes: it judges other schedulers' placements and writes nothing to Kubernetes.
"""
_TRY_IN_DEMO = (
    ("kubectl -n shop scale deployment web --replicas=12", "watch Berth place the pods"),
    ("berth why -n ml deploy/giant-model", "see why a pod waits"),
    ("psql -c 'select node, count(*) from decisions group by 1'", "query the history"),
)
_TRY_IN_CLUSTER = (
    ("berth watch", "follow the decisions"),
    ("berth why NAMESPACE/POD", "see why a pod waits, or runs where it does"),
    _TRY_IN_DEMO[-1],
)
_TRY_OBSERVING = (*_TRY_IN_CLUSTER[:2], ("berth report", "see how often Berth agrees"))


def welcome(system: System) -> str:
    data, demo = system.data, system.plan.demo
    places = {
        "Web, API": system.api_url,
        "NATS": f"{system.nats.subscriber_url}  (subscribe to berth.decisions.>)",
        **({"kubeconfig": data.kubeconfig, "kubectl": data.bin / "kubectl"} if demo else {}),
        "Logs": data.logs,
    }
    notice, suggestions = (_DEMO, _TRY_IN_DEMO) if demo else (_CLUSTER, _TRY_IN_CLUSTER)
    if system.plan.observe:
        notice, suggestions = _OBSERVING, _TRY_OBSERVING
    width = max(len(command) for command, _ in suggestions)
    return "\n".join(
        [
            "\nBerth is ready. Ctrl-C stops it.\n",
            *(f"  {name:<12}{place}" for name, place in places.items()),
            "",
            notice,
            "Three things to try, in another terminal:\n",
            f"  . {shlex.quote(str(data.env))}",
            *(f"  {command:<{width}}  # {purpose}" for command, purpose in suggestions),
            "",
        ]
    )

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
_TRY_IN_DEMO = (
    ("kubectl -n shop scale deployment web --replicas=12", "watch Berth place the pods"),
    ("berth history --outcome unschedulable", "see why a pod waits"),
    ("psql -c 'select node, count(*) from decisions group by 1'", "query the history"),
)
_TRY_IN_CLUSTER = (
    ("berth watch", "follow the decisions"),
    *_TRY_IN_DEMO[1:],
)


def welcome(system: System) -> str:
    data, demo = system.data, system.plan.demo
    places = {
        "API": system.api_url,
        "NATS": f"{system.nats.subscriber_url}  (subscribe to berth.decisions.>)",
        **({"kubeconfig": data.kubeconfig, "kubectl": data.bin / "kubectl"} if demo else {}),
        "Logs": data.logs,
    }
    suggestions = _TRY_IN_DEMO if demo else _TRY_IN_CLUSTER
    width = max(len(command) for command, _ in suggestions)
    return "\n".join(
        [
            "\nBerth is ready. Ctrl-C stops it.\n",
            *(f"  {name:<12}{place}" for name, place in places.items()),
            "",
            _DEMO if demo else _CLUSTER,
            "Three things to try, in another terminal:\n",
            f"  . {shlex.quote(str(data.env))}",
            *(f"  {command:<{width}}  # {purpose}" for command, purpose in suggestions),
            "",
        ]
    )

from berth.engine.plugin import Plugin
from berth.model.pod import Pod


class SchedulingGates(Plugin):
    """Holds a pod back until its `spec.schedulingGates` are removed."""

    def gate(self, pod: Pod) -> str | None:
        return f"waiting for scheduling gates: [{' '.join(pod.gates)}]" if pod.gates else None

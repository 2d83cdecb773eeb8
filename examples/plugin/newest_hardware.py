from berth.plugins import Args, Plugin, Rejection


class NewestHardwareArgs(Args, frozen=True):
    oldest_generation: int = 1  # oldestGeneration in the configuration


class NewestHardware(Plugin):
    """Turns old machines away, and prefers the newest of the rest."""

    args_type = NewestHardwareArgs

    def filter(self, pod, nodes):
        too_old = nodes.column(generation) < self.args.oldest_generation
        yield Rejection("node(s) were too old", too_old)

    def score(self, pod, nodes, feasible):
        generations = nodes.column(generation)
        return 100 * generations / max(generations[feasible].max(), 1)


def generation(node):
    label = node.labels.get("example.com/generation", "")
    return int(label) if label.isdecimal() else 0

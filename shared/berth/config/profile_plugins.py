"""A profile's `plugins` and `pluginConfig`, merged with the defaults as kube-scheduler does."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import fields

from berth.config.installed import Registry
from berth.config.schema import API_VERSIONS, PluginConfig, PluginEntry, Plugins, PluginSet
from berth.config.validation import FieldErrors, convert_strictly
from berth.engine.plugin import Args
from berth.engine.plugins.node_affinity import NodeAffinityArgs
from berth.engine.registry import BUILT_IN
from berth.kinds.selectors import NodeAffinity, NodeSelectorTerm

PREEMPTION = "DefaultPreemption"

DEFAULT_PLUGINS = ("PrioritySort", "DefaultBinder")
"""kube-scheduler's plugins that a file may name, though the registry has no class for them."""

RETIRED_PLUGINS = ("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits", "SelectorSpread")
"""Older files name these. NodeVolumeLimits and PodTopologySpread took over their work."""

NEWER_PLUGINS = (
    "Coscheduling",
    "DeferredPodScheduling",
    "PodGroupPodsCount",
    "TopologyPlacementGenerator",
)
"""Other schedulers' plugins for resizes and gangs. GangScheduling does the work of the latter."""

IDLE_POINTS = {
    PREEMPTION: ("preEnqueue",),
    "GangScheduling": ("preEnqueue",),
}
"""Where kube-scheduler lets a plugin be enabled even if Berth has nothing to run there."""

ARGUMENTS = {
    "DynamicResources": ("filterTimeout",),
    "LoadAwareScheduling": ("estimator", "supportedResources"),
    "NodeResourceTopologyMatch": ("cache", "cacheResyncPeriodSeconds", "discardReservedNodes"),
}
"""Upstream's arguments that are accepted even if the plugin's `args_type` lacks them."""

_EVERY_PLUGIN = "*"
_PHASES = {"preEnqueue": "gate", "preFilter": "prefilter", "filter": "filter", "score": "score"}
_POINTS_THAT_RUN = (*_PHASES, "postFilter")
# Berth's plugins prepare inside `filter`, so any of them may be listed at preFilter.
_POINTS_CHECKED = tuple(point for point in _POINTS_THAT_RUN if point != "preFilter")


def known_plugins(registry: Registry) -> list[str]:
    return [*registry, *DEFAULT_PLUGINS, *RETIRED_PLUGINS, *NEWER_PLUGINS]


class ExtensionPoints:
    """One profile's `plugins`, merged with the defaults."""

    def __init__(self, plugins: Plugins, registry: Registry) -> None:
        self._registry = registry
        self._sets: dict[str, PluginSet] = {
            field.encode_name: getattr(plugins, field.name) for field in fields(Plugins)
        }
        self._multi_point = _merged_with_defaults(plugins.multi_point)

    def at(self, point: str) -> tuple[str, ...]:
        """Plugins that the point lists again come first, then multiPoint's, then new ones."""
        listed, disabled = _names(self._sets[point].enabled), _names(self._sets[point].disabled)
        inherited = [
            name
            for name in self._multi_point
            if name not in disabled and _EVERY_PLUGIN not in disabled
        ]
        ordered = [*(name for name in listed if name in inherited), *inherited, *listed]
        return tuple(name for name in dict.fromkeys(ordered) if self._runs(name, point))

    def weights(self) -> dict[str, int]:
        listed = {entry.name: entry.weight for entry in self._sets["score"].enabled}
        weights = self._multi_point | listed
        return {name: weights[name] or 1 for name in self.at("score")}

    def mentions(self, name: str) -> bool:
        """Whether any point enables or disables the plugin by name."""
        return any(name in _names([*each.enabled, *each.disabled]) for each in self._sets.values())

    def check(self, path: str, errors: FieldErrors) -> None:
        known = known_plugins(self._registry)
        for point, chosen in self._sets.items():
            for name in _names(chosen.disabled):
                if name not in known and name != _EVERY_PLUGIN:
                    errors.unknown(f"{path}.{point}.disabled", "plugin", name, known)
            for name, count in Counter(_names(chosen.enabled)).items():
                field = f"{path}.{point}.enabled"
                if name not in known:
                    errors.unknown(field, "plugin", name, known)
                elif count > 1:
                    errors.add(field, f"{name} is listed {count} times")
                elif not self._may_enable(name, point):
                    errors.add(field, f"{name} is not a {point} plugin")

    def unused(self) -> Iterator[str]:
        for point, chosen in self._sets.items():
            if point not in (*_POINTS_THAT_RUN, "multiPoint") and chosen != PluginSet():
                yield f"plugins.{point}"
            for name in _names(chosen.enabled):
                if name in (*RETIRED_PLUGINS, *NEWER_PLUGINS):
                    yield f"the plugin {name}"
        for name in _names(self._sets["multiPoint"].disabled):
            if name in ("PrioritySort", "DefaultBinder"):
                yield f"disabling {name}"

    def _runs(self, name: str, point: str) -> bool:
        if point == "postFilter":
            return name in (PREEMPTION, "DynamicResources")
        return name in self._registry and self._registry[name].implements(_PHASES[point])

    def _may_enable(self, name: str, point: str) -> bool:
        return (
            point not in _POINTS_CHECKED
            or self._runs(name, point)
            or name in (*RETIRED_PLUGINS, *NEWER_PLUGINS)
            or point in IDLE_POINTS.get(name, ())
        )


def _merged_with_defaults(custom: PluginSet) -> dict[str, int]:
    """Weights by name. A default that is listed again keeps its place but not its weight."""
    disabled = _names(custom.disabled)
    kept = {
        name: plugin.default_weight
        for name, plugin in BUILT_IN.items()
        if name not in disabled and _EVERY_PLUGIN not in disabled
    }
    return kept | {entry.name: entry.weight for entry in custom.enabled}


def _names(entries: list[PluginEntry]) -> list[str]:
    return [entry.name for entry in entries]


def read_plugin_configs(
    entries: list[PluginConfig], registry: Registry, path: str, errors: FieldErrors
) -> dict[str, Args | None]:
    """By plugin name; None where `errors` says what is wrong."""
    known = known_plugins(registry)
    given: dict[str, Args | None] = {}
    for index, entry in enumerate(entries):
        field = f"{path}[{index}]"
        if entry.name not in known:
            errors.unknown(field, "plugin", entry.name, known)
        elif entry.name in given:
            errors.add(field, f"{entry.name} is configured twice")
        else:
            args_type = registry[entry.name].args_type if entry.name in registry else Args
            given[entry.name] = _read_args(entry, args_type, f"{field}.args", errors)
    return given


def _read_args(
    entry: PluginConfig, args_type: type[Args], path: str, errors: FieldErrors
) -> Args | None:
    values: dict[str, Any] = dict(entry.args)
    kind = f"{entry.name}Args"
    if values.pop("kind", kind) != kind:
        errors.add(f"{path}.kind", f"expected {kind}")
    if values.pop("apiVersion", API_VERSIONS[0]) not in API_VERSIONS:
        errors.add(f"{path}.apiVersion", f"expected one of {', '.join(API_VERSIONS)}")
    understood = {field.encode_name for field in fields(args_type)}
    for name in ARGUMENTS.get(entry.name, ()):
        if name not in understood and values.pop(name, None) is not None:
            errors.unused(f"{entry.name}.{name}")
    args = convert_strictly(values, args_type, path, errors)
    if isinstance(args, NodeAffinityArgs) and args.added_affinity:
        for field, fault in _affinity_faults(args.added_affinity):
            errors.add(f"{path}.addedAffinity.{field}", fault)
    return args


def _affinity_faults(affinity: NodeAffinity) -> Iterator[tuple[str, str]]:
    """A pod's invalid term merely matches nothing. Here it would leave every pod Pending."""
    if required := affinity.required_during_scheduling_ignored_during_execution:
        field = "requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
        if not required.node_selector_terms:
            yield field, "needs at least one term"
        for index, term in enumerate(required.node_selector_terms):
            yield from _term_faults(term, f"{field}[{index}]")
    for index, item in enumerate(affinity.preferred_during_scheduling_ignored_during_execution):
        field = f"preferredDuringSchedulingIgnoredDuringExecution[{index}]"
        if item.weight < 0:
            yield f"{field}.weight", "cannot be negative"
        yield from _term_faults(item.preference, f"{field}.preference")


def _term_faults(term: NodeSelectorTerm, field: str) -> Iterator[tuple[str, str]]:
    for index, expression in enumerate(term.match_expressions):
        if fault := expression.fault(numeric=True):
            yield f"{field}.matchExpressions[{index}]", fault
    for index, expression in enumerate(term.match_fields):
        if not NodeSelectorTerm(match_fields=[expression]).read().names:
            yield f"{field}.matchFields[{index}]", "needs metadata.name, In or NotIn, and one value"

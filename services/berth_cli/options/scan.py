"""The flags of `berth topology scan` and of topology-updater's node role."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from berth_cli.options import flags, option
from berth_topology_updater.node.settings import ScanSettings

_PATH = click.Path(path_type=Path, readable=False)

scan_interval_option = option(
    "--scan-interval-seconds",
    type=click.IntRange(1, 24 * 3600),
    default=ScanSettings.scan_interval_seconds,
    help="The longest time between two scans of the kubelet.",
)
scan_options = flags(
    option("--node-name", help="This node.  [default: the host's name]"),
    option(
        "--kubelet-dir",
        type=_PATH,
        default=ScanSettings.kubelet_dir,
        help="The kubelet's root folder, with its state files.",
    ),
    option(
        "--pod-resources-socket",
        type=_PATH,
        help="The kubelet's socket.  [default: pod-resources/kubelet.sock in --kubelet-dir]",
    ),
    option(
        "--kubelet-config",
        metavar="FILE|URL",
        help="Its configuration, or its https://.../configz.  "
        "[default: config.yaml in --kubelet-dir]",
    ),
    option("--configz-token-file", type=_PATH, help="Holds a bearer token for /configz."),
    option("--configz-ca-file", type=_PATH, help="The authority to trust for /configz."),
    option("--configz-insecure", is_flag=True, help="Do not check the certificate of /configz."),
    option("--sysfs", type=_PATH, default=ScanSettings.sysfs, help="Where the host's /sys is."),
    option(
        "--scan-namespace",
        default=ScanSettings.scan_namespace,
        help="Count only what this namespace's pods hold.",
    ),
)


def take_scan_settings(given: dict[str, Any]) -> ScanSettings:
    """Removes from `given` the flags that it takes."""
    names = [field.name for field in fields(ScanSettings) if field.name in given]
    return ScanSettings(**{name: given.pop(name) for name in names})

"""`berth vm`."""

from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace

from berth.errors import InputError
from berth.whatif.answer import Vms
from berth_cli.decision_table import print_json
from berth_cli.notes import read_config_aloud, tell
from berth_cli.options import EXIT_NO, option, output_option, server_option
from berth_cli.past_options import at_option, from_option
from berth_cli.remote import Remote
from berth_cli.vm_report import print_vms


@click.command(short_help="Say which VMs need a fixed CPU clock, and where each can migrate.")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@option("-n", "--namespace", metavar="NAME", help="Only the VMs in this namespace.")
@option("--vm", "name", metavar="NAME", help="Only the VM of this name.")
@option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A scheduler configuration, to judge the files by.",
)
@at_option
@from_option
@output_option
@server_option
def vm(
    files: tuple[str, ...],
    namespace: str | None,
    name: str | None,
    config: Path | None,
    at: datetime | None,
    export_file: Path | None,
    output: str,
    server: str,
) -> None:
    """Say which of KubeVirt's VMs need a fixed TSC frequency, and where each can migrate.

    It looks at the cluster, or else at the nodes and VMs in the FILEs, with no server. Exits with
    status 1 if a VM has no migration target.

    \b
    berth vm -n office
    berth vm examples/vms.yaml
    kubectl get nodes,pods,vmis,kubevirts -A -o yaml | berth vm -
    """
    if files and (at or export_file):
        raise InputError("--at and --from look into a history, so they cannot go with files")
    if not all(text.isascii() for text in (namespace or "", name or "")):
        raise InputError("--namespace and --vm take names, which are ASCII")
    if config and not files:
        tell(["--config counts only with files; the cluster is judged by its own configuration"])
    if files:
        found = _in_files(files, config, namespace, name)
    elif export_file:
        from berth.past.export_file import ExportFile
        from berth.questions.vms import vms

        found = vms(ExportFile(export_file), namespace, name, at)
    else:
        found = Remote(server).ask("/v1/vms", Vms, namespace=namespace, name=name, at=at)
    tell(found.notes)
    if not found.vms:
        tell([f"there are no VMs{f' in the namespace {namespace}' if namespace else ''}"])
    elif output == "json":
        for verdict in found.vms:
            print_json(verdict)
    else:
        print_vms(found)
    if not all(verdict.target_count for verdict in found.vms):
        click.get_current_context().exit(EXIT_NO)


def _in_files(
    files: tuple[str, ...], config: Path | None, namespace: str | None, name: str | None
) -> Vms:
    from berth.config import installed_plugins
    from berth.engine.engine import Engine
    from berth.events.types import LOG_START, Changed, Configured
    from berth.files.sources import read_documents
    from berth.manifests import read_manifests
    from berth.whatif.migrating import judge_vms
    from berth.whatif.placing import Placer

    engine = Engine(registry=installed_plugins())
    engine.apply(Configured(LOG_START, read_config_aloud(config)))
    manifests = read_manifests(read_documents(files))
    tell(manifests.notes)
    for item in manifests.objects:
        engine.apply(Changed(item))
    found = judge_vms(Placer(engine, datetime.now(UTC)), namespace, name)
    told = "\n".join(manifests.notes)
    return replace(found, notes=tuple(note for note in found.notes if note not in told))

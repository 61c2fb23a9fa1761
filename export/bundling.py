"""`roadwatch export`: model folders to a bundle, which is checked and measured before it is written."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from edge.bundle.archive import pack
from edge.bundle.budget import bundle_allowance_mib, check_fits
from edge.bundle.manifest import BUNDLE_FORMAT_VERSION, BundleError, Manifest, Version
from edge.bundle.measure import measure_bundle_mib
from edge.commands.options import memory_budget_option
from edge.monitors.kinds import RULE_KINDS
from export.models.folder import ConvertedModel, read_model_folder
from export.models.rules import read_rules
from firmware_bridge.files import check_not_an_input, write_file
from firmware_bridge.flags import PATH

_MEMORY_STEP_MIB = 0.25  # Measurements differ by a few pages from run to run, so the figure is rounded up.


def write_bundle(
    models: Sequence[ConvertedModel], path: Path, version: str | None, memory_budget_mib: float
) -> Manifest:
    """Write the bundle, whose default version is a digest of the models. A BundleError leaves nothing written."""
    graphs = {converted.model.spec.name: converted.graphs for converted in models}
    described = tuple(converted.model for converted in models)
    # A bundle is of the oldest format that holds it, so that gateways need not be upgraded before they must.
    oldest = BUNDLE_FORMAT_VERSION if any(model.spec.kind in (*RULE_KINDS, "sensors") for model in described) else 2
    if version is None:
        version = hashlib.sha256(msgspec.json.encode((described, graphs))).hexdigest()[:10]
    try:
        manifest = Manifest(
            format_version=oldest, version=msgspec.convert(version, Version), memory_mib=0, models=described
        )
    except msgspec.ValidationError as error:
        raise BundleError("A version is 1 to 64 characters of text on one line.") from error
    except ValueError as error:
        raise BundleError(f"Cannot make a bundle: {error}.") from error

    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, path.name)
        trial.write_bytes(pack(manifest, graphs))
        memory_mib = math.ceil(measure_bundle_mib(trial) / _MEMORY_STEP_MIB) * _MEMORY_STEP_MIB
    try:
        check_fits(memory_mib, memory_budget_mib)
    except BundleError as error:
        raise BundleError(f"Bundle {path.name} was not written: {error}.") from error
    manifest = msgspec.structs.replace(manifest, memory_mib=memory_mib)
    write_file(path, pack(manifest, graphs))
    return manifest


@click.command()
@click.argument("models", metavar="MODEL... [RULES.toml]", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The bundle to write.")
@click.option("--version", metavar="TEXT", help="Its name in records and releases.  [default: a digest of the models]")
@memory_budget_option
def export(models: tuple[Path, ...], output: Path, version: str | None, memory_budget_mib: float) -> None:
    """Combine model folders and a file of rules into one bundle, check its answers and measure its memory.

    \b
    Example:
      roadwatch export models/methane models/aps -o fleet.bundle --version 2027.1
    """
    files = [path for path in models if path.suffix.lower() == ".toml" and not path.is_dir()]
    if len(files) > 1:
        raise click.UsageError("A bundle takes one file of rules.")
    check_not_an_input(output, files)
    converted = [read_model_folder(folder) for folder in models if folder not in files]
    trained_on = [channel for each in converted for channel in each.model.spec.channels]
    converted += [each for path in files for each in read_rules(path, trained_on)]
    manifest = write_bundle(converted, output, version, memory_budget_mib)
    names = ", ".join(model.spec.name for model in manifest.models)
    click.echo(
        f"Wrote {output}, version {manifest.version}, with {names}. It needs {manifest.memory_mib:.1f} MiB "
        f"of a gateway's memory, and a bundle may use {bundle_allowance_mib(memory_budget_mib):.1f} MiB."
    )

"""`roadwatch export`: model folders to a bundle."""

from pathlib import Path

import click

from edge.bundle.budget import bundle_allowance_mib
from edge.commands.options import PATH, memory_budget_option
from export.bundling import write_bundle
from export.model_folder import read_model_folder


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The bundle to write.")
@click.option("--version", metavar="TEXT", help="Its name in records and releases.  [default: a digest of the models]")
@memory_budget_option
def export(models: tuple[Path, ...], output: Path, version: str | None, memory_budget_mib: float) -> None:
    """Combine model folders into one bundle, check its answers and measure its memory.

    \b
    Example:
      roadwatch export models/methane models/aps -o fleet.bundle --version 2027.1
    """
    manifest = write_bundle([read_model_folder(folder) for folder in models], output, version, memory_budget_mib)
    names = ", ".join(model.spec.name for model in manifest.models)
    click.echo(
        f"Wrote {output}, version {manifest.version}, with {names}. It needs {manifest.memory_mib:.1f} MiB "
        f"of the {bundle_allowance_mib(memory_budget_mib):.1f} MiB that the budget leaves a bundle."
    )

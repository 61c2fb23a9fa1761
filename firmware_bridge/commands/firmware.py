"""`roadwatch firmware`."""

import logging
from importlib.resources import files
from pathlib import Path

import click

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import write_file

log = logging.getLogger(__name__)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option("--force", is_flag=True, help="Replace files that differ from the shipped ones.")
def firmware(folder: Path, force: bool) -> None:
    """Copy out the C encoder for the binary format, with an Arduino sketch that uses it.

    \b
    Example:
      roadwatch firmware my_sensor
    """
    shipped = files("firmware_bridge") / "c"
    sketch = f"{folder.resolve().name}.ino"  # The Arduino tools want a sketch named after its folder.
    names = {"roadwatch.h": "roadwatch.h", "roadwatch.c": "roadwatch.c", sketch: "example.ino"}
    contents = {folder / name: (shipped / source).read_bytes() for name, source in names.items()}
    for path, content in contents.items():
        if not force and path.exists() and path.read_bytes() != content:
            raise RoadwatchError(f"{path} differs from the shipped file. Choose another folder, or add --force.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        write_file(path, content)
    log.info(f"Wrote {', '.join(names)} in {folder}.")

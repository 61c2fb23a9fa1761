"""What a bench leaves on a card's boot partition, which any computer can write to."""

import os
from pathlib import Path

from edge.system.systemd import DEFAULT_CONFIG
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import sync_folder

LOOK_AGAIN = DEFAULT_CONFIG.with_name("look-for-devices")
"""While this file is there, `setup` runs at every boot. A card on a bench has none of its vehicle's devices yet."""
_PARTITIONS = (Path("/boot/firmware"), Path("/boot"))


def boot_file(pattern: str) -> Path | None:
    """Raises RoadwatchError if there are several. The hidden twin that macOS writes beside each file is no second."""
    found = [path for folder in _PARTITIONS for path in sorted(folder.glob(pattern)) if not path.name.startswith(".")]
    if len(found) > 1:
        raise RoadwatchError(f"The boot partition holds both {found[0]} and {found[1]}. Remove one.")
    return found[0] if found else None


def is_on_boot_partition(path: Path) -> bool:
    return path.resolve().parent in _PARTITIONS


def erase(path: Path) -> None:
    """It holds a password, and deleting a file leaves its bytes on the card."""
    doomed = path.rename(path.with_name(f".{path.name}.erasing"))  # A power cut must not leave zeros under its name.
    sync_folder(path.parent)
    with doomed.open("r+b") as file:
        file.write(bytes(doomed.stat().st_size))
        file.flush()
        os.fsync(file.fileno())
    doomed.unlink()
    sync_folder(path.parent)

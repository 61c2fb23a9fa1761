"""A bundle's file: a zip of `manifest.json` and `<model>/<graph>.onnx`. Nothing in it is ever extracted to disk."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge.bundle.manifest import BUNDLE_FORMAT_VERSION, BundleError, Manifest, decode_versioned
from edge.scoring.runtime import GraphError

MAX_MANIFEST_BYTES = 4 * 2**20
MAX_EXPANDED_BYTES = 256 * 2**20
MAX_MEMBERS = 256
_MANIFEST = "manifest.json"


def _member_name(model: str, graph: str) -> str:
    return f"{model}/{graph}.onnx"


def pack(manifest: Manifest, graphs: Mapping[str, Mapping[str, bytes]]) -> bytes:
    """Return a bundle's bytes, given each model's graphs by name. The same contents give the same bytes."""
    members = {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))}
    members |= {_member_name(model, name): data for model in graphs for name, data in graphs[model].items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


class Archive:
    """An open bundle file, whose manifest is read and whose members are just those that it lists."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self._zip = zip_file
        members = zip_file.infolist()
        self.expanded_bytes = sum(member.file_size for member in members)
        if len(members) > MAX_MEMBERS or self.expanded_bytes > MAX_EXPANDED_BYTES:
            raise BundleError(f"it expands past the limit of {MAX_MEMBERS} files and {MAX_EXPANDED_BYTES >> 20} MiB")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise BundleError("it is compressed in a way that bundles never are")
        names = set(zip_file.namelist())
        if _MANIFEST not in names:
            raise BundleError(f"it has no {_MANIFEST}; make a bundle with `roadwatch export`")
        if zip_file.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
            raise BundleError(f"its manifest expands past the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
        self.manifest = decode_versioned(self._read(_MANIFEST), Manifest, BUNDLE_FORMAT_VERSION)
        listed = {_member_name(model.spec.name, name) for model in self.manifest.models for name in model.graphs}
        if strays := names - listed - {_MANIFEST}:
            raise BundleError(f"it holds a path that its manifest does not list: {min(strays)!r}")
        if absent := listed - names:
            raise BundleError(f"it lacks {min(absent)}")

    def graph_bytes(self, model: str, graph: str) -> bytes:
        return self._read(_member_name(model, graph))

    def _read(self, name: str) -> bytes:
        with self._zip.open(name) as member:
            # With no size given, zipfile would inflate all that a lying header hides before it checks the sum.
            return member.read(self._zip.getinfo(name).file_size)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open a bundle. Whatever is wrong with it, here or in the block, raises a BundleError that names the file."""
    with path.open("rb") as file:
        try:
            yield Archive(zipfile.ZipFile(file))
        except (BundleError, GraphError) as error:
            raise BundleError(f"Bundle {path.name} is refused: {error}.") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError) as error:
            raise BundleError(
                f"Bundle {path.name} is damaged or is not a bundle ({error}). Copy it or export it again."
            ) from error

"""What is fuzzed. Each target takes any bytes, and may raise nothing but RoadwatchError."""

import contextlib
import functools
import io
import operator
import tempfile
import zipfile
from pathlib import Path

from edge.bundle.loaded import NO_BUNDLE, load_bundle
from edge.bundle.measure import trial_block
from edge.config import load_config
from edge.output import event_line
from edge.pipeline import Pipeline
from edge.records import encode_lines
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats import ReadOptions, make_decoder
from firmware_bridge.wire.encoder import WireEncoder
from firmware_bridge.wire.packets import CRC_BYTES, seal, unseal
from firmware_bridge.wire.schema import Field, ValueType

SAMPLE_BUNDLE = Path(__file__).parent.parent / "samples/v1/sample.bundle"
_PACKET_MARK = b"\xfe\xfe\xfe"


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _as_file(data):
    path = Path(_scratch().name, "input")
    path.write_bytes(data)
    return path


def _decode(decoder, data, *, is_file):
    """Decoded frames go on through the methane monitor, as odd values must not break that either."""
    pipeline = Pipeline(NO_BUNDLE, on_problem=len)
    blocks = decoder.feed(data[: len(data) // 2]) + decoder.feed(data[len(data) // 2 :])
    for block in blocks + (decoder.finish() if is_file else []):
        columns = len(block.layout.channels)
        assert block.cells.numbers(tuple(range(columns))).shape == (len(block), columns)
        assert len(block.time_s) == len(block.raw) == len(block) > 0
        assert not columns or len(block.cells.text(0)) == len(block)
        scored = pipeline.score("fuzz", block)
        encode_lines(scored.records())
        list(map(event_line, scored.events))
    pipeline.close()
    assert decoder.why_no_frames()


def text(data):
    options = [ReadOptions(), ReadOptions(timezone="Europe/Berlin"), ReadOptions(columns=("time", "CH4", "lat"))]
    with contextlib.suppress(RoadwatchError):
        _decode(make_decoder("csv", options[len(data) % 2], is_file=True), data, is_file=True)
    _decode(make_decoder("csv", options[len(data) % 3]), data, is_file=False)  # A port's decoder refuses nothing.


def nmea(data):
    """Each line goes in as it is and with a right checksum, which a fuzzer would seldom find."""
    sealed = [b"$%s*%02X\r\n" % (line, functools.reduce(operator.xor, line, 0)) for line in data.splitlines()]
    _decode(make_decoder("nmea"), data + b"\n" + b"".join(sealed), is_file=True)


def binary(data):
    _decode(make_decoder("binary"), data + b"\0" + b"".join(map(seal, data.split(_PACKET_MARK))), is_file=True)


def config(data):
    with contextlib.suppress(RoadwatchError):
        assert load_config(_as_file(data)).memory_budget_mib > 0


def bundle(data):
    """JSON takes the place of a real bundle's manifest, since the zip's checksums would stop it otherwise."""
    if data.startswith(b"{"):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, member in (_sample_members() | {"manifest.json": data}).items():
                archive.writestr(name, member)
        data = packed.getvalue()
    with contextlib.suppress(RoadwatchError):
        pipeline = Pipeline(load_bundle(_as_file(data), memory_budget_mib=96))
        for model in pipeline.bundle.models:
            model.spec.describe()
            encode_lines(pipeline.score("fuzz", trial_block(model.spec, 3)).records())


@functools.cache
def _sample_members():
    with zipfile.ZipFile(SAMPLE_BUNDLE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _binary_seeds():
    fields = [Field("CH4", "ppm"), Field("lat"), Field("lon"), *(Field(kind.name, "", kind, 1) for kind in ValueType)]
    encoder = WireEncoder(fields)
    stream = b"".join(encoder.encode([1.9 * (1 + row % 3)] * len(fields), float(row)) for row in range(6))
    return [_PACKET_MARK.join(unseal(packet)[:-CRC_BYTES] for packet in stream.split(b"\0") if packet)]


_CONFIG = b"""vehicle = "van-1"
memory_budget_mib = 96
[sources.analyser]
port = "/dev/a"
format = "picarro"
columns = ["time", "CH4"]
timezone = "UTC"
date_order = "dmy"
position_from = "gps"
units = { CH4 = "ppb" }
normal_status = { INST_STATUS = [963] }
set_points.CavityTemp = { value = 45, tolerance = 0.1 }
[sources.gps]
port = "~/b"
format = "nmea"
[journal]
max_mib = 10
[mqtt]
host = "broker.example"
username = "u"
password_file = "p"
[update]
url = "https://updates.example"
"""

TARGETS = {
    text: lambda: [
        b"time,CH4 (ppm),lat,lon,speed\n2024-03-14T12:00:00Z,1.9,33.5,-86.8,9\n2024-03-14T12:00:01Z,5,33.5,-86.8,9\n",
        b'Title;;\nDate;Time;CH4\n;;ppb\n14.03.2024;12:00:00,5;"1.900,5"\n',
        b"DATE TIME EPOCH_TIME CH4 INST_STATUS \n2017-03-14 21:34:07.2 1489527247.2 1.9E+00 963 \n",
        b"SECONDS\tNANOSECONDS\tCH4\n1666884942\t5\t2\n-----BEGIN\n-----END\nTime,[CH4]_ppm\n 5/4/23 8:12:47 PM, 2\n",
        b"timestamp,CH4,x\n45365.500011574,2,(3)\n14-Mar-2024 10:00 +01:00,2,3%\n",
    ],
    nmea: lambda: [
        b"GNRMC,235959.50,A,3330.0,N,08645.0,W,10.0,90.0,311224,,,A\nGNGGA,000000.5,3330.0,N,08645.0,W,1,08,1.1,59.9,M,23.7,M,,"
    ],
    binary: _binary_seeds,
    config: lambda: [_CONFIG],
    bundle: lambda: [SAMPLE_BUNDLE.read_bytes(), _sample_members()["manifest.json"]],
}
"""Each target, with what gives its seed inputs."""

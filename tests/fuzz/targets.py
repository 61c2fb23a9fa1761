"""What is fuzzed. Each target takes any bytes, and may raise nothing but RoadwatchError."""

import contextlib
import functools
import io
import itertools
import json
import operator
import re
import struct
import tempfile
import zipfile
from binascii import hexlify
from datetime import datetime
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge.bundle.loaded import load_bundle
from edge.bundle.measure import trial_block
from edge.daemon.config import load_config, source_settings
from edge.monitors.kinds import NO_BUNDLE
from edge.probe.identify import identify
from edge.recordings.conversion import Conversion
from edge.recordings.output import event_line
from edge.recordings.reader import LogFiles
from edge.recordings.recording import LogOptions
from edge.recordings.table_files import TableFile
from edge.scoring.facts import SourceFacts
from edge.scoring.pipeline import Pipeline
from edge.scoring.records import encode_lines
from firmware_bridge.can_lines import PAUSE_LINE
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.vehicle.can_logs import read_can_log
from firmware_bridge.formats.vehicle.j1939 import ACTIVE_TROUBLE_CODES, SIGNALS, id_of
from firmware_bridge.formats.vehicle.signs import kind_of_can_log
from firmware_bridge.formats.vehicle.transfers import ANNOUNCEMENT, PACKET
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.packets import CRC_BYTES, seal, unseal
from firmware_bridge.formats.wire.schema import Field, ValueType
from firmware_bridge.frames import ArrayCells, Counts
from firmware_bridge.profiles import DEVICES, load_profile
from tests.edge.recordings import spellings

SAMPLE_BUNDLE = Path(__file__).parent.parent / "samples/v1/sample.bundle"
_SHEET = "xl/worksheets/sheet1.xml"
_PACKET_MARK = b"\xfe\xfe\xfe"
_ODD_VALUES = (
    *(0, 1, -1, 2, 0.5, 5e-324, 1e-300, 1e300, 1.7e308, -1.7e308, 2**31, 2**63, 10**400),
    *("", " ", "CH4", "lat", "time", "ppb", "%s{}\n\0", "x" * 5000, "type", "__class__", "class", "a-b"),
    *(None, True, [], [[]], {}),
)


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
    for block in blocks + (decoder.finish() if is_file else decoder.flush()):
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
        _decode(make_decoder("csv", options[len(data) % 2]), data, is_file=True)
    _decode(make_decoder("csv", options[len(data) % 3]), data, is_file=False)  # A port's decoder refuses nothing.


def nmea(data):
    """Each line goes in as it is and with a right checksum, which a fuzzer would seldom find."""
    sealed = [b"$%s*%02X\r\n" % (line, functools.reduce(operator.xor, line, 0)) for line in data.splitlines()]
    _decode(make_decoder("nmea"), data + b"\n" + b"".join(sealed), is_file=True)


def json_lines(data):
    _named("json", data)


def pairs(data):
    _named("pairs", data)


def _named(format_name, data):
    with contextlib.suppress(RoadwatchError):
        _decode(make_decoder(format_name), data, is_file=True)
    _decode(make_decoder(format_name), data, is_file=False)


def log_file(data):
    """Whatever format the bytes announce, through the join and into a table: GPX, TOA5, ICARTT and the others."""
    options = LogOptions(SourceFacts(period_s=1.0 if len(data) % 2 else None))
    with contextlib.suppress(RoadwatchError):
        conversion = Conversion()
        parts = conversion.parts(LogFiles([_as_file(data)], options))
        TableFile(Path("table.csv"), io.BytesIO()).write(parts, conversion.headings)
        list(conversion.account())


def workbook(data):
    """A zip's checksums stop most changes, so the bytes become the sheet of a real workbook."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as book:
        for name, content in (_workbook_members() | {_SHEET: data}).items():
            book.writestr(name, content)
    log_file(packed.getvalue())


@functools.cache
def _workbook_members():
    lines = [["time", "CH4 (ppm)", "lat"], [datetime(2024, 3, 14, 12), 1.9, "33N"], [datetime(2024, 3, 15), 5]]
    with zipfile.ZipFile(io.BytesIO(spellings.as_workbook(lines))) as book:
        return {name: book.read(name) for name in book.namelist()}


def _log_seeds():
    rows = spellings.survey(3)
    writers = spellings.as_gpx, spellings.as_icartt, spellings.as_long_table
    tables = [spellings.table(rows, *pair) for pair in zip(spellings.TIMES, itertools.cycle(spellings.POSITIONS))]
    documents = spellings.as_toa5(tables[0]), spellings.as_parquet(tables[0])
    return [*(write(rows) for write in writers), *documents, *map(spellings.as_text, tables)]


def binary(data):
    _decode(make_decoder("binary"), data + b"\0" + b"".join(map(seal, data.split(_PACKET_MARK))), is_file=True)


def candump(data):
    """Bytes also go in as frames of the groups that are read, since a fuzzer would seldom spell one."""
    groups = [*SIGNALS, ACTIVE_TROUBLE_CODES, *[ANNOUNCEMENT, PACKET] * 4]
    pieces = [data[start : start + 10].ljust(10, b"\xff") for start in range(0, len(data), 10)]
    times_s = itertools.accumulate(piece[1] // 8 / 10 for piece in pieces)
    frames = [
        b"(%.1f) can0 %08X#%s\n" % (time_s, id_of(groups[piece[0] % len(groups)], piece[1] % 2), hexlify(piece[2:]))
        for time_s, piece in zip(times_s, pieces, strict=True)
    ]
    _decode(make_decoder("candump"), data + b"\n" + b"".join(frames) * 8 + PAUSE_LINE, is_file=False)


def can_log(data):
    with contextlib.suppress(RoadwatchError):
        list(read_can_log(io.BytesIO(data), ReadOptions(), Counts())) if kind_of_can_log(data) else None


def dbc(data):
    """Each message of the file is then sent, with the file's last bytes as its own."""
    with contextlib.suppress(RoadwatchError):
        decoder = make_decoder("candump", ReadOptions(dbc=str(_as_file(data))))
        ids = [int(number) & 0x1FFF_FFFF for number in re.findall(rb"BO_ (\d{1,10})", data)]
        frames = [b"(1.0) can %0*X#%s\n" % (3 if each < 2048 else 8, each, hexlify(data[-8:])) for each in ids]
        _decode(decoder, b"".join(frames) + PAUSE_LINE, is_file=False)


def elm327(data):
    decoder = make_decoder("elm327")
    for second, reply in enumerate(data.split(b">")):
        assert re.fullmatch(rb"(AT\w+|01\w\w|03)\r", decoder.request(second))
        _decode(decoder, reply + b">", is_file=False)


def profile(data):
    """The first byte picks a device. One that must be asked takes each line as the reply to its next request."""
    device = DEVICES[data[0] % len(DEVICES) if data else 0]
    columns = load_profile(device).stock_columns
    decoder = source_settings({"port": "port", "device": device, "columns": columns}).decoder()
    for second, line in enumerate(data[1:].splitlines(keepends=True)):
        if second >= decoder.next_request_s:
            assert decoder.request(second)
        _decode(decoder, line, is_file=False)


def probe(data):
    """Whatever is found must be a source that the daemon accepts."""
    for was_asked in (False, True):
        with contextlib.suppress(RoadwatchError):
            if finding := identify(data, was_asked=was_asked):
                source_settings({"port": "port", **finding.table})


def config(data):
    with contextlib.suppress(RoadwatchError):
        assert load_config(_as_file(data)).memory_budget_mib > 0


def bundle(data):
    """A zip goes in as it is. Its checksums stop most changes, so other bytes make a manifest for a real model."""
    with contextlib.suppress(RoadwatchError):
        path = _as_file(data if data.startswith(b"PK") or not data else _packed(data))
        pipeline = Pipeline(load_bundle(path, memory_budget_mib=96))
        for model in pipeline.bundle.models:
            model.spec.describe()
            block = trial_block(model.spec, 5)
            values = block.cells.numbers(tuple(range(len(model.spec.channels))))
            values[1, :1], values[2, -1:], values[3] = np.nan, np.nan, 1e6
            encode_lines(pipeline.score("fuzz", replace(block, cells=ArrayCells(values))).records())
        list(map(event_line, pipeline.close()))


def _packed(data):
    """The first byte picks one of the sample's models. The rest is its manifest, or else changes to that."""
    names = list(_sample_models())
    name = names[data[0] % len(names)]
    manifest = data[1:] if data[1:2] == b"{" else _changed(_sample_models()[name], data[1:])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("manifest.json", manifest)
        for member, graph in _sample_members().items():
            if member.startswith(f"{name}/") and b'"%s": {' % Path(member).stem.encode() in manifest:
                archive.writestr(member, graph)
    return packed.getvalue()


def _changed(manifest, changes):
    """Every three bytes pick a value, and remove, double or replace it. Changed text would seldom stay JSON."""
    document = json.loads(manifest)
    places = list(_places(document))
    for place, change in struct.iter_unpack("<HB", changes[: min(len(changes) // 3, 8) * 3]):
        parent, key = places[place % len(places)]
        with contextlib.suppress(LookupError, TypeError):  # An earlier change took it away, or it has no double.
            if change < 24:
                del parent[key]
            elif change < 32:
                parent[key] = parent[key] * 2
            else:
                parent[key] = _ODD_VALUES[change % len(_ODD_VALUES)]
    return json.dumps(document).encode()


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@functools.cache
def _sample_members():
    with zipfile.ZipFile(SAMPLE_BUNDLE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@functools.cache
def _sample_models():
    """For each model, by name, the manifest of a bundle that holds it alone."""
    whole = json.loads(_sample_members()["manifest.json"])
    return {model["spec"]["name"]: json.dumps(whole | {"models": [model]}).encode() for model in whole["models"]}


def _bundle_seeds():
    manifests = [bytes([number]) + manifest for number, manifest in enumerate(_sample_models().values())]
    return [*manifests, *(seed[:1] + b"\x20\0\x20" for seed in manifests), _packed(manifests[-1])]


def _binary_seeds():
    fields = [Field("CH4", "ppm"), Field("lat"), Field("lon"), *(Field(kind.name, "", kind, 1) for kind in ValueType)]
    encoder = WireEncoder(fields)
    stream = b"".join(encoder.encode([1.9 * (1 + row % 3)] * len(fields), float(row)) for row in range(6))
    return [_PACKET_MARK.join(unseal(packet)[:-CRC_BYTES] for packet in stream.split(b"\0") if packet)]


_DEVICE_LINES = {
    "aeris": b"03/14/2024 12:00:00.500,0,240.1,42.0,1.95,9000,2.1,0.1,0.01,15.2,19000,900,99,33.5,-86.8\r\n" * 3,
    "gpsd": b'{"class":"VERSION"}\r\n$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A\r\n',
    "j1939": b"(1.0) can0 0CF00400#FF7D7D0000FFFFFF\n\rT0CF004008FF7D7D5014FFFFFF\r",
    "lgr": b"  03/14/2024 12:00:00.500%s, 3, 0, Disabled\r\n" % (b",   1.950000e+00" * 20) * 3,
    "li7810": b'{"Concentration": {"CH4": 1950.5, "CO2": 420.1, "H2O": 9000}}\n' * 3,
    "picarro": b"963\n2024-03-14 12:00:00.500;420.1;425.0;1.95;1.97;0.9\n963\nERR:3001\t2024-03-14 12:00:01.000\n",
}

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
        b"GNRMC,235959.50,A,3330.0,N,08645.0,W,10.0,90.0,311224,,,A\nGNGGA,000000.5,3330.0,N,08645.0,W,1,08,1.1,59.9,M,23.7,M,,",
        b"GPZDA,140300.00,15,06,2021,00,00\nGNGNS,140300.00,4115.0,N,09745.0,W,AAN,14,0.8,480.0,-26.0,,",
    ],
    json_lines: lambda: [
        b'\n{"time": 1700000000, "CH4": {"value": 1.9, "unit": "ppm"}, "gps": {"lat": "3N"}}\n{"a": NaN}\n'
    ],
    pairs: lambda: [b"\nboot\ntime=2024-03-14T12:00:00Z CH4: 1.9 ppm,lat:3.5N;T:-4e1\nCH4:5\n"],
    log_file: _log_seeds,
    workbook: lambda: [_workbook_members()[_SHEET]],
    binary: _binary_seeds,
    candump: lambda: [
        b"(1.0) can0 1CECFF00#200A0002FFCAFE00\n(1.1) can0 1CEBFF00#0143FFD403097E90\n"
        b"(1.2) can0 1CEBFF00#020C1402FFFFFFFF\n",
        b"(1.0) can0 0CF00400#FF7D7D0000FFFFFF\n"
        + b"".join(b"(%d.0) c 18FEAE30#FFFF%02X70FFFFFDFF\n" % (second, 120 - second) for second in range(1, 60)),
    ],
    can_log: lambda: [
        b"date Tue Nov 14 10:13:20.000 pm 2023\nbase hex  timestamps absolute\ninternal events logged\n"
        b"   0.5 1  CF00400x  Rx   d 8 FF 7D 7D 50 14 FF FF FF\n",
        b";$FILEVERSION=1.1\n;$STARTTIME=45244.9\n     1)   0.5  Rx     0CF00400  8  FF 7D 7D 50 14 FF FF FF\n",
        b";  Start time: 14.11.2023 22:13:20.000\n;  PCAN-Net\n  1)  1000  0CF00400  8  FF 7D 8C E0 15 FF FF FF\n",
        b"***BUSMASTER***\n***START DATE AND TIME 8:5:2017 10:42:7:123***\n10:42:08:1234 Rx 1 0x7E8 s 3 02 41 0D\n",
        b"Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n1000,7E8,false,Rx,0,4,03,41,0D,20,\n",
        b"(2023-11-14 09:30:00.25) can0 RX - - 7E8 [8] 10 08 43 03 01 01 01 71\n(0.1) c 7E8#210300\n",
        b"timestamp,arbitration_id,extended,remote,error,dlc,data\n1.5,0xcf00400,1,0,0,8,/319UBT///8=\n",
    ],
    dbc: lambda: [
        b'BO_ 2024 A: 8 X\n SG_ p M : 0|8@1+ (1,0) [0|0] "" X\n SG_ 4w m5 : 15|9@0- (2,1) [0|9] "C" X\n'
        b'BO_ 2566844926 B: 8 X\n SG_ s : 53|3@1+ (1,0) [0|7] "" X\nVAL_ 2566844926 s 6 "On" ;\nCM_ BO_ 1 "a\nb";\n'
    ],
    elm327: lambda: [
        b"ELM327>OK>OK>OK>7E8 06 41 00 88 18 00 00>7E8 04 41 0C 1A F8>48 6B 10 41 0D 00 22>12.6V>NO DATA>"
        b"7E8 10 08 43 03 01 33 C1 00\r7E8 21 52 0A 00 00 00 00 00>"
    ],
    profile: lambda: [bytes([DEVICES.index(device)]) + lines for device, lines in _DEVICE_LINES.items()],
    probe: lambda: [*_DEVICE_LINES.values(), *TARGETS[text](), *TARGETS[pairs](), b"1700000000,1.9,33.5,-86.8\n" * 4],
    config: lambda: [_CONFIG],
    bundle: _bundle_seeds,
}
"""Each target, with what gives its seed inputs."""

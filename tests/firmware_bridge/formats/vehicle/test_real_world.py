"""Logs, DBC files and adapters as people really have them."""

import importlib
import io
import struct
import zlib
from datetime import UTC, datetime

import can
import cantools
import lz4.frame
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from firmware_bridge.channels import CH4, find_column
from firmware_bridge.errors import FormatError
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.vehicle.can_logs import read_can_log
from firmware_bridge.frames import Counts
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.vehicle.buses import START_S, broadcast, decoded, dm1, lines, rows_of

RPMS = [700, 701, 702, 703, 704]
ENGINE = [
    (START_S + n, 0x0CF00400, True, b"\xff\x7d\x8c" + (8 * rpm).to_bytes(2, "little") + b"\xff" * 3)
    for n, rpm in enumerate(RPMS)
]


def spaced(data):
    return data.hex(" ").upper()


def each(line, above=""):
    return lambda frames: (
        above
        + "".join(
            line(time_s, f"{can_id:0{8 if extended else 3}X}", extended, data, number) + "\n"
            for number, (time_s, can_id, extended, data) in enumerate(frames, 1)
        )
    )


def clock(time_s, form):
    return datetime.fromtimestamp(time_s, UTC).strftime(form)


def as_gaps(frames):
    gaps = zip([frames[0], *frames], frames, strict=False)
    return each(lambda t, i, x, d, n: f" ({t:010.6f})  can0  {i}   [8]  {spaced(d)}")(
        [(b[0] - a[0], *b[1:]) for a, b in gaps]
    )


BUSMASTER = "***BUSMASTER Ver 3.2.2***\n***START DATE AND TIME 14:11:2023 22:13:20:0***\n***HEX***\n***SYSTEM MODE***\n"
WRITERS = {
    "candump": each(lambda t, i, x, d, n: f"({t:.6f}) can-body {i}#{d.hex()}"),
    "candump -x": each(lambda t, i, x, d, n: f" ({t:.6f})  can0  RX - -  {i:>8}   [8]  {spaced(d)}"),
    "candump -tA": each(lambda t, i, x, d, n: f" ({clock(t, '%Y-%m-%d %H:%M:%S.%f')})  can0  {i}   [8]  {spaced(d)}"),
    "ASC with names": each(
        lambda t, i, x, d, n: (
            f" {t - START_S:.6f} 1  EEC1  Rx d 8 {spaced(d)}  Length = 1 BitCount = 2 ID = {int(i, 16)}{'x' * x}"
        ),
        "date Tue Nov 14 10:13:20.000 pm 2023\nbase hex  timestamps absolute\n",
    ),
    "TRC 1.0": each(
        lambda t, i, x, d, n: f" {n:5})  {1000 * (t - START_S):8.0f}  {i:0>4}  8  {spaced(d)}",
        ";   Start time: 14.11.2023 22:13:20.000\n;   PCAN-Net: Van\n  1) garbled\n",
    ),
    "TRC 2.1": each(
        lambda t, i, x, d, n: f" {n:6} {1000 * (t - START_S):12.3f} DT 1 {i:0>4} Rx - 8 {spaced(d)}",
        f";$FILEVERSION=2.1\n;$STARTTIME={25569 + START_S / 86400:.11f}\n   0  0.000 ST 1 - Rx - 4 00 00 00 08\n",
    ),
    "SavvyCAN": each(
        lambda t, i, x, d, n: f"{1e6 * t:.0f},{i:0>8},{str(x).lower()},Rx,0,8,{d.hex(',')},",
        "Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n",
    ),
    "BusMaster": each(
        lambda t, i, x, d, n: f"{clock(t, '%H:%M:%S:%f')[:-2]} Rx 1 0x{i} {'sx'[x]} 8 {spaced(d)} ", BUSMASTER
    ),
}
UNDATED = {
    "candump -td": as_gaps,
    "candump -tz": each(lambda t, i, x, d, n: f" ({t - START_S:010.6f})  can0  {i}   [8]  {spaced(d)}"),
    "ASC with no header": each(lambda t, i, x, d, n: f"{t - START_S:.6f} 1  {i}{'x' * x} Rx d 8 {spaced(d)}"),
}


def read(tmp_path, text, dbc=None, **options):
    (tmp_path / "log").write_text(text)
    if dbc:
        (tmp_path / "a.dbc").write_text(dbc)
    return list(Log(tmp_path / "log", ReadOptions(dbc=dbc and str(tmp_path / "a.dbc"), **options)))


def column(blocks, name):
    return [row[name] for row in rows_of(blocks) if name in row]


@pytest.mark.parametrize("name", [*WRITERS, *UNDATED])
def test_each_tools_log_gives_the_same_readings_and_times(tmp_path, name):
    blocks = read(tmp_path, (WRITERS | UNDATED)[name](ENGINE))
    assert column(blocks, "engine_speed") == RPMS
    start_s = START_S * (name in WRITERS)
    assert [time_s for block in blocks for time_s in block.time_s] == pytest.approx(
        range(start_s, start_s + 5), abs=0.002, rel=0
    )


@st.composite
def buses(draw):
    """A DBC file of plain and multiplexed messages, and a frame of each of their pages within a tenth of a second."""
    text, frames = 'VERSION ""\nBU_: X\n', []
    for number in range(draw(st.integers(1, 3))):
        extended, pages = draw(st.booleans()), draw(st.integers(0, 3))
        can_id = 0x100 + number + 0x1000_0000 * extended
        text += f"BO_ {can_id | extended << 31} M{number}: 8 X\n"
        text += f' SG_ page{number} M : {draw(st.sampled_from(["0|4@1", "3|4@0"]))}+ (1,0) [0|0] "" X\n' * bool(pages)
        for page in range(pages or 1):
            for byte in (1, 3, 5):
                bits, form = draw(st.integers(1, 16)), draw(st.sampled_from(["1+", "1-", "0+", "0-"]))
                start, scale = 8 * byte + 7 * (form[0] == "0"), draw(st.sampled_from([1, 0.25, -3]))
                name = f"s{number}p{page}b{byte}" + f" m{page}" * bool(pages)
                text += f' SG_ {name} : {start}|{bits}@{form} ({scale},-7) [0|0] "" X\n'
            data = bytes([page]) + draw(st.binary(min_size=7, max_size=7))
            frames.append((START_S + len(frames) / 200, can_id, extended, data))
    return text, frames


def by_python_can(suffix):
    def write(tmp_path, frames):
        with can.Logger(tmp_path / f"log{suffix}") as logger:
            for time_s, can_id, extended, data in frames:
                logger(can.Message(time_s, can_id, extended, data=data, channel=1))
        return tmp_path / f"log{suffix}"

    return write


def by_hand(name):
    def write(tmp_path, frames):
        (tmp_path / "log").write_text((WRITERS | UNDATED)[name](frames))
        return tmp_path / "log"

    return write


EVERY_WRITER = {name: by_hand(name) for name in (*WRITERS, "ASC with no header")} | {
    suffix: by_python_can(suffix) for suffix in (".log", ".asc", ".blf", ".trc", ".csv", ".mf4")
}


@pytest.mark.parametrize("name", EVERY_WRITER)
@settings(max_examples=12)
@given(buses())
def test_every_signal_agrees_with_cantools_through_each_format(tmp_path, name, bus):
    text, frames = bus
    (tmp_path / "a.dbc").write_text(text)
    database, expected = cantools.database.load_string(text, "dbc"), {}
    for _, can_id, extended, data in frames:
        expected |= database.decode_message(can_id, data, force_extended_id=extended)
    if name == ".mf4":
        importlib.reload(can.io.mf4)
        can.io.logger.MESSAGE_WRITERS[".mf4"] = can.io.mf4.MF4Writer
    (row,) = rows_of(Log(EVERY_WRITER[name](tmp_path, frames), ReadOptions(dbc=str(tmp_path / "a.dbc"))))
    assert row == expected


def message(can_id, name, *signals):
    own = "".join(f' SG_ {each if ":" in each else each + " : 0|8@1+ (1,0) [0|0]"} "" X\n' for each in signals)
    return f"BO_ {can_id} {name}: 8 X\n{own}"


def frames(*each):
    return lines(*each).decode()


def test_choosing_signals_changes_no_value(tmp_path):
    dbc = message(0x98FF0031, "Door", "DoorState") + message(0x98FF0032, "Seat", "SeatState")
    assert rows_of(read(tmp_path, frames("18FF0031#11", "18FF0032#22"), dbc, signals=("SeatState",))) == [
        {"SeatState": 34}
    ]


def test_an_entry_for_any_sender_stands_beside_a_specific_one(tmp_path):
    dbc = message(0x98FEF8FE, "Any", "Gear") + message(0x98FEF810, "Retarder", "Brake")
    assert rows_of(read(tmp_path, frames("18FEF803#20", "18FEF810#10"), dbc)) == [{"Gear": 32}, {"Brake": 16}]


@pytest.mark.parametrize(
    ("can_id", "more", "value"),
    [
        (0x17F00044, "", 2),
        (0x18FF0044, message(1, "A", "a") + message(2, "B", "b"), 2),
        (0x18FEF100, f'VAL_ {0x98FEF100} State 2 "AcceleratorOverride" ;', 2),
        (0x18FEF100, f'VAL_ {0x98FEF100} State 2 "Error" ;', None),
        (0x18FEF100, "", None),
    ],
)
def test_j1939s_marks_apply_only_to_its_own_unnamed_values(tmp_path, can_id, more, value):
    dbc = message(can_id | 1 << 31, "Node", "State : 56|2@1+ (1,0) [0|0]") + more
    assert rows_of(read(tmp_path, frames(f"{can_id:08X}#FFFFFFFFFFFFFF02"), dbc))[0].get("State") == value


def test_names_that_differ_by_an_underscore_are_two_columns(tmp_path):
    dbc = message(801, "Panel", "LAMP_2", "LAMP2 : 8|8@1+ (1,0) [0|0]")
    assert rows_of(read(tmp_path, frames("321#0A14"), dbc)) == [{"LAMP_2": 10, "LAMP2": 20}]


def test_odd_entries_are_mended_or_left_out_by_name(tmp_path, caplog):
    dbc = message(512, "Pump", "Flow", "Bad : 8|x", "4WD : 8|8@1+ (1,0) [0|0]") + message(0x10630000, "Door", "Open")
    dbc += 'BO_ 7 Cut\nVAL_ 512 Removed 0 "Off" ;\nCM_ SG_ 512 Flow "two\nBO_ 512 lines"\nEV_ nonsense\n'
    assert rows_of(read(tmp_path, frames("200#2A01", "10630000#07"), dbc)) == [{"Flow": 42, "4WD": 1}, {"Open": 7}]
    assert all(name in caplog.text for name in ("SG_ Bad", "BO_ Cut"))


def test_obd_answers_in_a_can_log_need_no_dbc_file(tmp_path):
    answers = (
        "7DF#02010C",
        "7E8#04410C0AF0AAAAAA",
        "7E8#06410D2805780AAA",
        "7E8#1008430301010171",
        "7E8#2103000000000000",
    )
    blocks = read(tmp_path, lines(*answers, step_s=0.01).decode())
    assert rows_of(blocks) == [
        {"engine_speed": 700, "vehicle_speed": 40, "coolant_temperature": 80, "trouble_codes": 3}
    ]
    (again,) = make_decoder("candump").replay(b"", None, blocks[0].raw)
    assert [report.codes for report in again.reports[0] if report.codes] == [("P0101", "P0171", "P0300")]


def test_a_reading_that_no_sensor_can_give_is_missing(tmp_path):
    assert rows_of(read(tmp_path, frames("18FEF500#C8FFFF2002FFFFFF"))) == [{"barometric_pressure": 100}]


@pytest.mark.parametrize(
    "text",
    [
        "ID,Data Bytes\n0000031B,C1 7A 00 12\n",
        "time;Message ID (hex);Payload\n0.1;18FEF100;F30050CDFF5020FF\n",
        "t,id,b0,b1,b2,b3,b4,b5,b6,b7\n0.1,256,1,2,3,4,5,6,7,8\n",
    ],
)
def test_a_table_of_raw_frames_is_no_table_of_readings(tmp_path, text):
    with pytest.raises(FormatError, match="raw CAN frames"):
        read(tmp_path, text)
    assert rows_of(read(tmp_path, "time,id,data\n1700000000,7,20.5\n")) == [{"id": 7, "data": 20.5}]


@pytest.mark.parametrize("heading", ["Diagnostic Name", "Sensor Type", "_field", "Parameter ID"])
def test_a_table_of_one_reading_a_row_is_found_under_other_headings(tmp_path, heading):
    text = f"Date,{heading},Diagnostic Code,Value,Units\n" + "1700000000,Revs,107,700,rpm\n1700000000,Oil,58,70,C\n"
    assert rows_of(read(tmp_path, text)) == [{"Revs": 700}, {"Oil": 70}]


@pytest.mark.parametrize(
    "headings", ["CO2concentration_ppm,CH4concentration_ppm", "CH4 (mmol/m^3),CH4 (µmol/mol)", "n,Methane conc. (ppm)"]
)
def test_methane_is_found_under_longer_names_and_beside_its_density(tmp_path, headings):
    assert find_column(CH4, read(tmp_path, f"time,{headings}\n1,0.08,2\n")[0].layout.channels) == 1


def test_two_buses_of_one_log_keep_their_units_apart():
    (has_code,), (has_none,) = broadcast(dm1((789, 5))), broadcast(dm1())
    text = b"".join(
        lines(has_code, start_s=n) + lines(has_none, start_s=n + 0.5).replace(b"can0", b"can1") for n in range(60)
    )
    pipeline = Pipeline(NO_BUNDLE)
    assert [e.event for block in decoded(text)[0] for e in pipeline.score("a", block).events] == ["trouble_code"]


def test_speed_on_one_bus_and_low_air_on_another_raise_one_fault():
    pipeline, events = Pipeline(NO_BUNDLE), []
    decoders = {
        "18FEF100#FF0050FFFFFFFFFF": make_decoder("candump"),
        "18FEAE30#FFFF2B2BFFFFFFFF": make_decoder("candump"),
    }
    for second in range(10):
        for frame, decoder in decoders.items():
            (block,) = decoder.feed(lines(frame, start_s=second) + b";\n")
            block.arrival_s = [float(second)]
            events += pipeline.score(frame, block).events
    assert [(event.event, event.rule) for event in events] == [("fault_raised", "low_pressure")]


def converse(replies, seconds=5):
    decoder, blocks, now_s = make_decoder("elm327"), [], 0.0
    while (now_s := max(now_s, decoder.next_request_s) + 0.001) < seconds:
        request = decoder.request(now_s).strip().decode()
        reply = (replies | {"ATRV": "14.1V"}).get(request, "OK" if request.startswith("AT") else "NO DATA")
        blocks += decoder.feed(f"{reply}\r\r>".encode())
    codes = {code for block in blocks for row in block.reports for report in row for code in report.codes}
    return set(column(blocks, "engine_speed")), codes, decoder


@pytest.mark.parametrize(
    ("listing", "rpm", "codes"),
    [
        ("86F111410000100000", "84F111410C0FA0", "87F11143013301710000"),
        ("486B11410000100000", "486B11410C0FA0", "486B1143013301710000"),
        ("410000100000", "410C0FA0", "008\r0:430301330171\r1:01330000000000"),
        ("410000100000", "410C0FA0", "0: 43 03 01 33 01 71\r1: 01 33 AA AA AA AA AA"),
        ("86 F1 12 41 00 00 00 00 00 CA", None, "87 F1 12 43 01 33 01 71 00 00 73"),
    ],
)
def test_copies_of_the_elm327_give_the_right_codes(listing, rpm, codes):
    replies = {"0100": listing, "010C": rpm or "NO DATA", "03": codes}
    assert converse(replies)[:2] == ({1000} if rpm else set(), {"P0133", "P0171"})


def test_a_car_that_refuses_is_said_to():
    decoder = converse({"0100": "7E8037F0111"})[2]
    assert (decoder.why_asleep, "refuses to give readings (7F 01 11)" in decoder.why_no_frames()) == (None, True)


@pytest.mark.parametrize(("method", "pack"), [(0, zlib.compress), (2, zstandard.compress), (4, lz4.frame.compress)])
@pytest.mark.parametrize("false_bytes", [0, 2**40])
def test_an_mf4_block_that_misstates_its_size_is_still_refused(method, pack, false_bytes):
    packed = pack(bytes(2**26))
    block = b"##DZ" + struct.pack("<22xB5x2Q", method, 100, len(packed) + false_bytes) + packed
    with pytest.raises(FormatError, match="unpacks past the limit"):
        list(read_can_log(io.BytesIO(b"MDF     4.10".ljust(64) + block), ReadOptions(), Counts()))

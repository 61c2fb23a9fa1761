import pytest

from edge.daemon.config import load_config, source_settings
from firmware_bridge.channels import CH4, find_column
from firmware_bridge.emulator.instrument import make_instrument
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.logs import Log
from firmware_bridge.profiles import DEVICES
from tests.firmware_bridge.formats.test_text import fed
from tests.support import public_data


def source(tmp_path, keys):
    (tmp_path / "config.toml").write_text(f"[sources.one]\n{keys}")
    return load_config(tmp_path / "config.toml").sources["one"]


def methane(blocks):
    return [
        (time_s, value)
        for block in blocks
        for time_s, (value,) in zip(
            block.time_s, block.cells.numbers((find_column(CH4, block.layout.channels),)), strict=True
        )
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_each_profile_gives_a_decoder_and_an_emulator(device):
    columns = {"columns": ["time", "CH4"]} if device == "picarro" else {}
    assert fed(source_settings({"port": "port", "device": device, **columns}).decoder(), b"\n") == []
    assert make_instrument(device).settings["format"]


def test_a_config_overrides_any_part_in_any_letter_case(tmp_path):
    settings = source(
        tmp_path,
        'Port = "tcp://analyser"\nDEVICE = "Picarro"\nBaud = 115200\nparity = "Even"\ncolumns = ["time", "CH4 (ppb)"]\n'
        'Poll = { Every_s = 2, errors = { 9 = "it is on fire" } }',
    )
    assert (settings.port, settings.baud, settings.parity, settings.units) == (
        "tcp://analyser:51020",
        115200,
        "even",
        {},
    )
    assert (settings.poll.every_s, settings.poll.request) == (2, "_Meas_GetConcEx\r")
    assert {"9", "3001"} <= settings.poll.errors.keys()


@pytest.mark.parametrize(
    ("keys", "port"),
    [
        ('device = "li7810"\nport = "mqtt://tg10"', "mqtt://tg10:1883/licor/niobrara/output/concentration"),
        ('device = "li7810"\nport = "mqtt://[fe80::1]:84/other"', "mqtt://[fe80::1]:84/other"),
        ('device = "gpsd"', "tcp://127.0.0.1:2947"),
    ],
)
def test_a_profile_completes_an_address(tmp_path, keys, port):
    assert source(tmp_path, keys).port == port


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('device = "picaro"', "Did you mean `picarro`"),
        ('device = "picarro"', "give `columns` in the order"),
        ('device = "picarro"\ncolumns = ["time", "CH4"]\npoll = { every = 1 }', "Did you mean `every_s`"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, cause):
    with pytest.raises(RoadwatchError, match=cause):
        source(tmp_path, f'port = "port"\n{keys}')


def test_a_password_in_an_address_never_reaches_the_status(tmp_path):
    with pytest.raises(RoadwatchError, match="takes no user name or password"):
        source(tmp_path, 'device = "li7810"\nport = "mqtt://me:secret@127.0.0.1"')


@pytest.mark.parametrize("name", ["lgr_134ppm.csv", "lgr_day_first.txt"])
@pytest.mark.parametrize("skipped_lines", [0, 2])
def test_real_lgr_rows_are_read_with_or_without_their_header(name, skipped_lines):
    log = public_data(f"instruments/{name}")
    decoder = source_settings({"port": "port", "device": "lgr"}).decoder()
    sent = b"".join(log.read_bytes().splitlines(keepends=True)[skipped_lines:])
    assert methane(fed(decoder, sent)) == methane(Log(log))


def test_a_cut_row_never_passes_for_another_layout():
    def row(second, width=40):
        cells = [f"08/05/2024 18:00:{second:02}.500", "0", "240", "30.5", "30.5", *["1"] * 21, "2.001", *["1"] * 13]
        return ",".join(cells[:width]).encode() + b"\r\n"

    decoder = source_settings({"port": "port", "device": "aeris"}).decoder()
    assert [ch4 for _, ch4 in methane(fed(decoder, row(0) + row(1, width=15) + row(2)))] == [2.001, 2.001]
    assert decoder.feed(row(3, width=9)) == []
    assert "its rows have 9 cells" in decoder.why_no_frames()

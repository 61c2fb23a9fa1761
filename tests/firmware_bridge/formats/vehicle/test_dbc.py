import pytest

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.formats.vehicle.dbc import load_dbc
from tests.firmware_bridge.formats.vehicle.buses import IDLING, broadcast, decoded, lines, reports_of, rows

DBC = """VERSION ""
BU_: ECU
BO_ 291 Battery: 8 ECU
 SG_ PackCurrent : 7|16@0- (0.1,0) [-3000|3000] "A" Vector__XXX
 SG_ Charge : 16|8@1+ (1,0) [0|255] "%" Vector__XXX
BO_ 292 Cells: 2 ECU
 SG_ Page M : 0|8@1+ (1,0) [0|1] "" Vector__XXX
 SG_ Charge m0 : 8|8@1+ (1,0) [0|255] "%" Vector__XXX
 SG_ VehicleSpeed m1 : 8|8@1+ (1,0) [0|255] "mph" Vector__XXX
BO_ 2566848766 Body: 8 ECU
 SG_ HopperPressure : 0|8@1+ (4,0) [0|1000] "kPa" Vector__XXX
BO_ 2566849022 Long: 12 ECU
 SG_ LastByte : 88|8@1+ (1,0) [0|250] "" Vector__XXX
"""


@pytest.fixture
def dbc(tmp_path):
    (tmp_path / "bus.dbc").write_text(DBC)
    return str(tmp_path / "bus.dbc")


def test_plain_can_is_matched_by_id_and_has_no_marks(dbc):
    assert rows("123#FF9CFF0000000000", "00000123#FF9CFF0000000000", dbc=dbc) == [
        {"PackCurrent": -10, "Battery.Charge": 255}
    ]


def test_a_multiplexed_message_gives_the_signals_of_its_page(dbc):
    found = rows("124#0005", "124#0106", "124#0907", dbc=dbc)
    assert found == [{"Page": 0, "Cells.Charge": 5}, {"Page": 1, "VehicleSpeed": 6}, {}]


def test_a_signal_takes_the_place_of_a_built_in_one_of_its_name(dbc):
    names = [channel.name for channel in decoded(lines(IDLING), dbc=dbc)[0][0].layout.channels]
    assert {"VehicleSpeed", "vehicle_speed", "engine_speed"} & set(names) == {"VehicleSpeed", "engine_speed"}


def test_j1939_is_matched_by_group_and_has_its_marks(dbc):
    frames = [f"0CFF0021#{byte}FFFFFFFFFFFFFF" for byte in ("10", "FF", "FE")]
    assert rows(*frames, dbc=dbc) == [{"HopperPressure": 64}, {}, {}]
    assert reports_of(decoded(lines(*frames), dbc=dbc)[0])[-1].failed_channels == {"HopperPressure": True}


def test_a_long_message_is_put_together_first(dbc):
    assert rows(*broadcast(bytes(range(12)), 5, 0xFF01), dbc=dbc) == [{"LastByte": 11}]


def test_signals_can_be_chosen_by_their_own_name_or_their_messages(dbc):
    frames = "123#FF9CFF0000000000", "124#0106", "18FF0021#10FFFFFFFFFFFFFF"
    assert rows(*frames, dbc=dbc, signals=("packcurrent", "Body")) == [{"PackCurrent": -10}, {"HopperPressure": 64}]
    with pytest.raises(RoadwatchError, match="no signal or message named 'Hoper'"):
        rows(*frames, dbc=dbc, signals=("Hoper",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,CH4\n1,2\n", "cannot be read as a DBC"),
        ('VERSION ""\n', "has 0 signals"),
        (
            'VERSION ""\n' + "".join(f'BO_ {n} M{n}: 1 E\n SG_ S{n} : 0|8@1+ (1,0) [0|0] "" E\n' for n in range(2000)),
            "--signals",
        ),
    ],
    ids=["a table", "empty", "huge"],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "bus.dbc").write_text(text)
    with pytest.raises(RoadwatchError, match=message):
        rows(IDLING, dbc=str(tmp_path / "bus.dbc"))


def test_a_signal_with_a_built_in_ones_name_and_unit_takes_its_place_too(tmp_path):
    (tmp_path / "bus.dbc").write_text(
        'VERSION ""\nBO_ 2566848766 Motor: 8 E\n SG_ engine_speed : 0|8@1+ (10,0) [0|0] "rpm" E\n'
    )
    found = rows("18FF0021#10FFFFFFFFFFFFFF", IDLING, "18FF0021#11FFFFFFFFFFFFFF", dbc=str(tmp_path / "bus.dbc"))
    assert [row.get("engine_speed") for row in found] == [160, None, 170]


def test_a_file_is_parsed_again_only_when_it_has_changed(tmp_path):
    (path := tmp_path / "bus.dbc").write_text(DBC)
    assert load_dbc(path) is load_dbc(path)
    path.write_text(DBC.replace("Battery", "Storage"))
    assert load_dbc(path).messages[0].name == "Storage"

"""A long run of blanks must not make a regular expression take quadratic time. One that did would hang these tests."""

import pytest

from firmware_bridge.errors import FormatError
from firmware_bridge.formats.registry import make_decoder
from firmware_bridge.formats.vehicle.dbc_text import DbcText
from firmware_bridge.logs import Log
from tests.support import HANG_S

pytestmark = pytest.mark.timeout(HANG_S / 3)
BLANKS, TIMES = 60_000, 100


def test_a_candump_line_padded_with_spaces_is_damage():
    decoder = make_decoder("candump")
    assert decoder.feed((b"(1.0) can0 123 [8]" + b" " * BLANKS + b"x\n") * TIMES) == []
    assert decoder.counts.corrupt == TIMES


def test_a_brace_above_empty_lines_is_no_log(tmp_path):
    (tmp_path / "log").write_bytes(b"{" + b"\n" * BLANKS)
    for _ in range(TIMES // 4):
        with pytest.raises(FormatError, match="no header"):
            Log(tmp_path / "log").layout()


def test_a_dbc_file_may_have_empty_lines_and_values_across_lines():
    signal = 'BO_ 1 Door: 1 ECU\n SG_ State : 0|8@1+ (1,0) [0|1] "" ECU'
    (message,) = DbcText(signal + "\n" * 20 * BLANKS + 'VAL_ 1 State 0 "shut" \n\n  1 "open" ;\n').messages
    assert message.signals[0].choices == {0: "shut", 1: "open"}

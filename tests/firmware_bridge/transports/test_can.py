import re
import time

import can
import pytest

from firmware_bridge.transports.transport import Address, LineSettings, PortAbsentError, PortError, open_transport
from tests.edge.daemon.rig import Device
from tests.support import wait_until


@pytest.fixture
def adapter(tmp_path):
    device = Device(tmp_path / "adapter").plug()
    yield device
    device.unplug()


def opened(address, **line):
    return open_transport(Address(address), LineSettings(**line))


def frames_from(port, count):
    """Each as its time and its text."""
    data = bytearray()
    wait_until(lambda: data.extend(port.read()) or data.count(b"#") >= count, f"{count} frames")
    return [(float(time_s), text.upper()) for time_s, text in re.findall(r"\((.*)\) can (.*)", data.decode())]


def test_it_reads_the_lines_that_python_can_writes(adapter):
    port = opened(f"slcan://{adapter.link}")
    with can.Bus("loop://", "slcan", sleep_after_open=0) as peer:
        peer.flush()
        peer.send(can.Message(arbitration_id=0x18FEAE30, data=bytes(range(8))))
        peer.send(can.Message(arbitration_id=0x7E8, is_extended_id=False, is_remote_frame=True))
        peer.send(can.Message(arbitration_id=0x123, is_extended_id=False, data=b"\xab"))
        adapter.send(peer.serialPortOrig.read_all())
    assert [text for _, text in frames_from(port, 2)] == ["18FEAE30#0001020304050607", "123#AB"]
    port.close()


def test_an_adapters_stamps_give_the_time_through_their_wrap_and_damage_is_marked(adapter):
    port = opened(f"slcan://{adapter.link}")
    adapter.send(b"AE30801\r\r\at1231AAEA56\rt1232AA\rt12")
    first = frames_from(port, 1)
    adapter.send(b"31BB03E8\r")
    (first_s, _), (second_s, text) = *first, *frames_from(port, 1)
    assert (round(second_s - first_s, 3), text) == (1.01, "123#BB")
    adapter.send(b"t1232AA\r")
    assert wait_until(lambda: port.read().strip(b";\n"), "the damaged frame") == b"?"
    port.close()


def test_the_last_frames_are_given_before_an_unplug_is(adapter):
    port = opened(f"slcan://{adapter.link}")
    adapter.send(b"t1231AA\r")
    frames_from(port, 1)
    adapter.unplug()
    assert port.read() == b"\n;\n"
    with pytest.raises(PortAbsentError):
        port.read()
    port.close()


def test_a_python_can_interface_is_read_and_never_written():
    port = opened("virtual://truck")
    with can.Bus("truck", "virtual", preserve_timestamps=True) as peer:
        for number in range(3000):  # By a clock that started with the adapter.
            peer.send(can.Message(timestamp=number / 1000, arbitration_id=0x0CF00400, data=number.to_bytes(2)))
        frames = frames_from(port, 3000)
        port.offer(b"anything")
        port.close()
        assert peer.recv(0) is None
    assert [text for _, text in frames] == [f"0CF00400#{number:04X}" for number in range(3000)]
    assert frames[-1][0] - frames[0][0] == pytest.approx(2.999)
    assert frames[0][0] == pytest.approx(time.time(), abs=100)


@pytest.mark.parametrize(
    ("address", "line", "message"),
    [
        ("sockcan://can0", {}, "no known kind"),
        ("pcan://PCAN_USBBUS1", {}, "--bitrate"),
        ("slcan://x", {"bitrate": 250}, "250000"),
    ],
)
def test_a_port_that_cannot_be_used_names_the_cause(address, line, message):
    with pytest.raises(PortError, match=message):
        opened(address, **line)

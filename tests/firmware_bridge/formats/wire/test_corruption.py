"""A long stream down a bad line. What arrived intact is worked out from the bytes alone, without the decoder."""

from contextlib import suppress

import numpy as np
import pytest
from cobs import cobs
from hypothesis import given
from hypothesis import strategies as st

from edge.monitors.kinds import NO_BUNDLE
from edge.scoring.pipeline import Pipeline
from firmware_bridge.emulator.faults import DAMAGE
from firmware_bridge.emulator.line_faults import damage
from firmware_bridge.formats.wire.decoder import WireDecoder
from firmware_bridge.formats.wire.encoder import WireEncoder
from firmware_bridge.formats.wire.stuffing import stuff, unstuff, unstuff_all
from tests.firmware_bridge.formats.wire.streams import FIELDS, reading, values_of
from tests.support import endurance

FRAMES_A_ROUND = 10_000
DAMAGED_SHARE = 0.1


def down_a_bad_line(packet, rng):
    if not packet or rng.random() > DAMAGED_SHARE:
        return packet
    at = rng.integers(len(packet))
    match rng.integers(4):
        case 0:
            return packet[:at] + rng.bytes(rng.integers(1, 40)) + packet[at:]
        case 1:
            return packet[:at] + packet[at + rng.integers(1, 9) :]
        case _:
            return damage(packet, DAMAGE[rng.integers(len(DAMAGE))], rng)


@pytest.mark.endurance
def test_no_wrong_frame_is_accepted_and_every_intact_one_is_scored():
    total = endurance(50_000, 1_000_000)
    rng, decoder, pipeline = np.random.default_rng(4), WireDecoder(), Pipeline(NO_BUNDLE)
    intact_count = 0
    for first in range(0, total, FRAMES_A_ROUND):
        if first % (3 * FRAMES_A_ROUND) == 0:
            encoder = WireEncoder(FIELDS, stream_id=first)
        sent, arrived = {}, []
        for row in range(first, first + FRAMES_A_ROUND):
            announcement, seq, frame = encoder.announcement_due(), encoder.seq, encoder.frame(reading(row), row / 10)
            sent[frame[:-1]] = row, seq
            arrived += down_a_bad_line(announcement, rng), down_a_bad_line(frame, rng)
        data = b"".join(arrived) + b"\0"
        intact = [sent[chunk] for chunk in dict.fromkeys(data.split(b"\0")) if chunk in sent]
        intact_count += len(intact)

        cuts = np.sort(rng.integers(len(data), size=100)).tolist()
        blocks = [block for a, b in zip([0, *cuts], [*cuts, None], strict=True) for block in decoder.feed(data[a:b])]
        scored = [frame for block in blocks for frame in pipeline.score("line", block).frames]
        assert [(frame.time, frame.seq) for frame in scored] == [(row / 10, seq) for row, seq in intact]
        assert values_of(blocks).tolist() == [reading(row) for row, _ in intact]
    print(f"{total:,} sent, {intact_count:,} intact and scored, {decoder.counts}")
    assert 0.85 * total < intact_count < 0.95 * total
    assert decoder.counts.restarts == (total - 1) // (3 * FRAMES_A_ROUND)


def by_the_library(encoded):
    with suppress(cobs.DecodeError):
        return cobs.decode(encoded)


@given(st.lists(st.one_of(st.binary(max_size=6), st.integers(250, 510).map(lambda count: b"\xff" * count)), max_size=8))
def test_stuffing_agrees_with_the_library_on_whole_and_damaged_packets(pieces):
    packet = b"".join(pieces)
    assert stuff(packet) == cobs.encode(packet)
    assert unstuff(cobs.encode(packet)) == packet
    for damaged in (packet, cobs.encode(packet)[:-1], cobs.encode(packet)[1:]):
        assert unstuff(damaged) == by_the_library(damaged)


@pytest.mark.parametrize("ones", [0, 0.01, 0.3])
@pytest.mark.parametrize("zeros", [0.005, 0.1, 0.8])
def test_many_packets_at_once_agree_with_the_library_whatever_they_hold(zeros, ones):
    rng = np.random.default_rng(0)
    for round_number in range(200):
        values = rng.integers(1, 256, 3000, np.uint8)
        values[rng.random(3000) < ones], values[rng.random(3000) < zeros] = 1, 0
        packets = np.split(values, np.sort(rng.integers(3000, size=rng.integers(40))))
        stream = bytearray(b"\0".join(cobs.encode(packet.tobytes()) for packet in packets))
        if round_number % 2:
            stream[rng.integers(len(stream))] = rng.choice([0, 1, 2, 255])
        chunks = bytes(stream).split(b"\0")
        assert unstuff_all(chunks) == list(map(by_the_library, chunks))

"""The two scripts that a user might write instead: `peer.py usual|careful FOLDER STREAM text|binary PORT_OR_FILE`.

Usual: pyserial's `readline`, and the training libraries predicting a row at a time.
Careful: chunked reads, and one single-threaded onnxruntime call a frame on the stock converters' graphs.

Both load all three models, apply the same thresholds and smoothing as roadwatch, and print a JSON line a frame.
Neither keeps a journal, explains an APS flag, mends a missing sensor or checks a GPS fix.
"""

import json
import math
import pickle
import struct
import sys
import zlib
from bisect import bisect_left, insort
from collections import deque
from operator import itemgetter
from pathlib import Path

import numpy as np
import serial
from cobs import cobs

LEVELS = ("low", "medium", "high")


class WithoutPandas:
    """The tree libraries import it where it is installed, which would flatter us."""

    @staticmethod
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)


sys.meta_path.insert(0, WithoutPandas)


def usual_models(folder):
    from sklearn.metrics.pairwise import rbf_kernel

    fitted = pickle.loads((folder / "estimators.pickle").read_bytes())
    kpca = fitted["sensors"]

    def sensors(row):
        point = (np.array([row]) - kpca["mean"]) / kpca["sd"] @ kpca["whitening"]
        point /= max(np.linalg.norm(point), 1)
        kernel = rbf_kernel(point, kpca["basis"], gamma=1)[0]
        scores = kernel @ kpca["loadings"] - kpca["mean_scores"]
        centring = kpca["loadings"] @ kpca["mean_scores"]
        q = 1 + kpca["mean_scores"] @ kpca["mean_scores"] - 2 * kernel @ centring - scores**2 @ kpca["weights"]
        pull = (kpca["loadings"] @ (scores * kpca["weights"]) + centring) * kernel
        residuals = 2 * (point[0] * pull.sum() - pull @ kpca["basis"]) @ kpca["whitening"] / kpca["residual_sd"]
        relative = (residuals - kpca["usual_residuals"]) / np.sqrt(q + kpca["q_floor"])
        levels = 0.1 * ((np.array(row) - kpca["level_middles"]) / kpca["level_limits"]).clip(-2, 2)
        return np.concatenate([(np.append(relative, relative**2) - kpca["centres"]) * kpca["gains"], levels, [q]])

    return {
        "aps": lambda row: float(fitted["aps"].predict_proba(np.array([row], np.float32))[0, 1]),
        "methane": lambda features: int(fitted["methane"].predict(np.array([features], np.float32))[0]),
        "sensors": sensors,
    }


def careful_models(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    aps, methane, sensors = (
        onnxruntime.InferenceSession(folder / f"{name}.onnx", options).run for name in ("aps", "methane", "sensors")
    )
    return {
        "aps": lambda row: float(aps(["probabilities"], {"x": np.array([row], np.float32)})[0][0, 1]),
        "methane": lambda features: int(methane(["label"], {"x": np.array([features], np.float32)})[0][0]),
        "sensors": lambda row: sensors(None, {"values": np.array([row])})[0][0],
    }


def aps_monitor(model, settings):
    def judge(_time_s, row):
        probability = model(row)
        fault = probability >= settings["threshold"]
        if not fault and sum(map(math.isnan, row)) > settings["max_missing"]:
            return {"fault": None, "probability": None}
        return {"fault": fault, "probability": probability}

    return judge


def methane_monitor(model, settings):
    window, in_order = deque(), []
    mean, weights, width = settings["mean"], settings["weights"], len(settings["mean"])
    encodings = list(zip(settings["seen"], settings["log_mean"], settings["log_sd"], strict=True))

    def judge(time_s, row):
        ppm = row[0]
        if not ppm >= 1.5:
            return {"level": "unknown"}
        while window and not time_s - 300 <= window[0][0] <= time_s:
            del in_order[bisect_left(in_order, window.popleft()[1])]
        window.append((time_s, ppm))
        insort(in_order, ppm)
        background = min(in_order[len(in_order) // 2], 2.0 if time_s - window[0][0] < 30 else 2.5)
        level = "high" if ppm >= background + 1.61 else "medium" if ppm > 1.1 * background else "low"
        scores = ((np.array(row[:width]) - mean) @ weights).astype(np.float32).tolist()
        foe_level = None
        if not math.isnan(scores[0]):
            pairs = zip(scores, encodings, strict=True)
            foe_level = LEVELS[model([(math.log10(bisect_left(seen, s) + 1) - m) / sd for s, (seen, m, sd) in pairs])]
        place = {"lat": row[-2], "lon": row[-1]}
        return {"level": level, "ch4_ppm": ppm, "background_ppm": background, "foe_level": foe_level, **place}

    return judge


def sensors_monitor(model, settings):
    names, count = settings["columns"], len(settings["columns"])
    lowest, highest, stuck_limits = settings["lowest"], settings["highest"], settings["stuck_frames"]
    kept = 1 - np.array(settings["rates"])
    averages, still, last, q = np.zeros(3 * count), np.zeros(count), np.full(count, np.inf), settings["usual_q"]

    def judge(_time_s, row):
        nonlocal averages, still, last, q
        output, values = model(row), np.array(row)
        q += 0.2 * (float(output[-1]) - q)
        averages = kept * averages + output[:-1]
        steps, last = abs(values - last), values
        still = np.where(steps, 0, still + (np.count_nonzero(steps > settings["jitter"]) / (count - 1)) ** 3)
        culprit = None
        if (suspects := (values < lowest) | (values > highest) | (still > stuck_limits)).any():
            culprit = names[suspects.argmax()]
        elif averages.max() > 1 or averages[:count].min() < -1 or averages[-count:].min() < -1:
            culprit = names[(averages[count:-count] * settings["square_limits"]).argmax()]
        return {"fault": culprit is not None, "sensor": culprit, "q": q, "q_limit": settings["q_limit"]}

    return judge


def pieces_of(path, style, delimiter):
    """Lists of whole lines or packets."""
    if path.is_file():
        with path.open("rb") as file:
            yield from iter(lambda: file.readlines(2**17), [])
        return
    port, rest = serial.Serial(str(path)), b""
    while style == "usual":
        yield [port.readline() if delimiter == b"\n" else port.read_until(delimiter)[:-1]]
    while True:
        *whole, rest = (rest + port.read(port.in_waiting or 1)).split(delimiter)
        yield whole


def text_parser(settings):
    from datetime import UTC, datetime

    headings, separator = settings["headings"], settings["separator"]
    pick = itemgetter(*map(headings.index, settings["columns"]))
    time_column = next((headings.index(name) for name in ("EPOCH_TIME", "time") if name in headings), None)
    first_heading = headings[0].encode()

    def parse(line):
        cells = line.rstrip().split(separator)
        if len(cells) != len(headings) or cells[0] == first_heading:
            return None
        time_s = None
        if time_column is not None:
            cell = cells[time_column]
            time_s = datetime.fromisoformat(cell.decode()).replace(tzinfo=UTC).timestamp() if separator else float(cell)
        return time_s, [math.nan if cell == b"na" else float(cell) for cell in pick(cells)]

    return parse


def binary_parser(settings):
    layout = struct.Struct(f"<BBIIIq{len(settings['channels'])}dI")
    pick = itemgetter(*(6 + settings["channels"].index(name) for name in settings["columns"]))

    def parse(encoded):
        packet = cobs.decode(encoded)
        if len(packet) != layout.size or packet[1] != 1:
            return None
        fields = layout.unpack(packet)
        return (fields[5] / 1e6, pick(fields)) if zlib.crc32(packet[:-4]) == fields[-1] else None

    return parse


def main(style, folder, stream, encoding, path):
    settings = pickle.loads(Path(folder, "settings.pickle").read_bytes())[stream]
    model = (usual_models if style == "usual" else careful_models)(Path(folder))[stream]
    judge = {"aps": aps_monitor, "methane": methane_monitor, "sensors": sensors_monitor}[stream](model, settings)
    parse = (text_parser if encoding == "text" else binary_parser)(settings)
    encode, seq = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode, 0
    for pieces in pieces_of(Path(path), style, b"\n" if encoding == "text" else b"\0"):
        for piece in pieces:
            try:
                frame = parse(piece)
            except (ValueError, cobs.DecodeError):
                continue
            if frame:
                record = {"type": "frame", "source": stream, "seq": seq, "time": frame[0], stream: judge(*frame)}
                sys.stdout.write(encode(record) + "\n")
                seq += 1
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])

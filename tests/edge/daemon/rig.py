"""A daemon in a real process, with devices on real terminals and a real broker."""

import getpass
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
import tty
from contextlib import ExitStack

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.daemon.status import current_status
from edge.system.state import StateFolder
from tests.support import HANG_S, ROADWATCH, free_port, program, wait_until

HEADER = b"time,CH4 (ppm)\n"
CLEAN_PPM, PLUME_PPM = 1.95, 2.9


class Device:
    """The far end of a pseudo-terminal. It sends `time,CH4` rows a second apart, or any bytes."""

    def __init__(self, link):
        self.link, self.time_s, self._ends = link, 1_700_000_000, ()

    def plug(self):
        self._ends = self.master, slave = os.openpty()
        tty.setraw(slave)
        os.set_blocking(self.master, False)
        self.link.symlink_to(os.ttyname(slave))
        return self

    def unplug(self):
        self.link.unlink(missing_ok=True)
        for end in self._ends:
            os.close(end)
        self._ends = ()

    def send(self, data):
        data = memoryview(data)
        while data:
            assert select.select((), [self.master], (), HANG_S)[1], "the daemon is not reading its port"
            data = data[os.write(self.master, data[:4096]) :]

    def receive(self):
        return os.read(self.master, 65_536) if select.select([self.master], (), (), 0)[0] else b""

    def rows(self, *ch4_ppm):
        start_s, self.time_s = self.time_s, self.time_s + len(ch4_ppm)
        return b"".join(b"%d,%g\n" % row for row in enumerate(ch4_ppm, start_s))

    def send_clean_air(self, rows=40):
        self.send(HEADER + self.rows(*[CLEAN_PPM] * rows))

    def send_plumes(self, count, ppm=PLUME_PPM):
        """Each gives nine frames and two events."""
        self.send(self.rows(*[ppm, *[CLEAN_PPM] * 8] * count))


class Daemon:
    """`roadwatch run --print`, after any Python in `prelude`. Its records and its log are gathered as they come."""

    def __init__(self, arguments, state, prelude=None, wrapper=(), reads_stdout=True, **options):
        self.state, self.records, self._log = state, [], []
        command = (sys.executable, "-c", f"{prelude}\nfrom edge.cli import main; main()") if prelude else ROADWATCH
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self.process = subprocess.Popen([*wrapper, *command, "run", "--print", *map(str, arguments)], **pipes)
        self._readers = []
        if self.process.stderr:
            self._read(self.process.stderr, lambda line: self._log.append(line.decode()))
        if reads_stdout:
            self.read_stdout()

    def read_stdout(self):
        self._read(self.process.stdout, lambda line: line.endswith(b"\n") and self.records.append(json.loads(line)))

    def _read(self, pipe, keep):
        self._readers.append(threading.Thread(target=lambda: [keep(line) for line in pipe], daemon=True))
        self._readers[-1].start()

    @property
    def log(self):
        return "".join(self._log)

    def frames(self, source=None):
        return [r for r in self.records if r["type"] == "frame" and source in (None, r["source"])]

    def events(self, name=None):
        return [r for r in self.records if r["type"] == "event" and name in (None, r["event"])]

    def status(self):
        return current_status(StateFolder(self.state))

    def until(self, condition, what):
        def met():
            value = condition()
            assert value or self.process.poll() is None, f"the daemon ended before {what}: {self.log}"
            return value

        return wait_until(met, what)

    def until_frames(self, count):
        self.until(lambda: len(self.frames()) >= count, f"{count} frames")

    def until_events(self, name, count=1):
        return self.until(lambda: self.events(name)[count - 1 :], f"{count} of {name}")[0]

    def until_status(self, condition):
        def met():
            status = self.state.is_dir() and self.status()
            return status and status.daemon == "running" and condition(status) and status

        return self.until(met, "a status")

    def until_logged(self, text):
        self.until(lambda: text in self.log, f"{text!r} in the log")

    def wait(self):
        code = self.process.wait(HANG_S)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in self.log, self.log
        return code

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.wait()


class Broker:
    """Mosquitto on a free loopback port, and a subscriber whose session outlives the broker's restarts."""

    def __init__(self, folder, settings="allow_anonymous true", as_shipped=False):
        self.port = free_port()
        self._config, self._log = folder / "mosquitto.conf", folder / "mosquitto.log"
        keeping = "" if as_shipped else f"max_queued_messages 0\npersistence true\npersistence_location {folder}/\n"
        self._config.write_text(
            f"user {getpass.getuser()}\nlog_dest file {self._log}\nset_tcp_nodelay true\n"
            f"{keeping}listener {self.port} 127.0.0.1\n{settings}\n"
        )
        self.process, self.messages, self._subscriber = None, [], None

    def start(self):
        self._log.write_text("")
        self.process = subprocess.Popen([program("mosquitto"), "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(lambda: " running" in self._log.read_text(), "the broker")
        return self

    def subscribe(self, prepare=lambda client: None):
        subscribed = threading.Event()
        client = self._subscriber = Client(CallbackAPIVersion.VERSION2, "office", clean_session=False)
        prepare(client)
        client.on_connect = lambda *_: subscribed.is_set() or client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, new: (
            new.payload and self.messages.append((new.topic, json.loads(new.payload)))
        )
        client.reconnect_delay_set(0.2, 0.2)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        assert subscribed.wait(HANG_S)
        return self

    def received(self, subject):
        return [message for topic, message in self.messages if topic.endswith(f"/{subject}")]

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            self.process.wait()

    def close(self):
        if self._subscriber:
            self._subscriber.disconnect()
            self._subscriber.loop_stop()
        self.stop()


class Rig(ExitStack):
    """Makes the parts in one folder, and ends them all."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.state = folder, folder / "state"

    def device(self, name="analyser", plugged=True):
        device = Device(self.folder / name)
        self.callback(device.unplug)
        return device.plug() if plugged else device

    def broker(self, *settings):
        broker = Broker(self.folder, *settings)
        self.callback(broker.close)
        return broker

    def run(self, *arguments, **options):
        daemon = Daemon(arguments, self.state, **options)
        self.callback(lambda: (daemon.process.kill(), daemon.process.wait()))
        return daemon

    def run_port(self, device, *arguments, stream_format="csv", **options):
        return self.run("--port", device.link, "--format", stream_format, "--state", self.state, *arguments, **options)

    def run_config(self, tables="", *arguments, **options):
        """`tables` carry on from that of a CSV source named `analyser`."""
        config = self.folder / "config.toml"
        config.write_text(
            f'vehicle = "van-1"\nstate = "state"\n[sources.analyser]\nport = "analyser"\nformat = "csv"\n{tables}\n'
        )
        return self.run("--config", config, *arguments, **options)


def keep_sending(send, done, what):
    """Call `send` now and then until `done()`."""
    deadline_s = time.monotonic() + HANG_S
    while not done():
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        send()
        time.sleep(0.05)

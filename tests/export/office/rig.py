"""A real office, with its Mosquitto, and the parts that it talks to."""

import email
import email.policy
import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.export.fleet.signing import Operator
from tests.support import ROADWATCH, free_port, program, wait_until


class Office(Operator):
    def __init__(self, rig):
        program("mosquitto")
        super().__init__(rig.folder)
        self._rig, self.log, self.port = rig, rig.folder / "office.log", free_port()
        self._broker_port = free_port()

    def start(self, *options, host="127.0.0.1"):
        ports = "--listen", f"{host}:{self.port}", "--broker-port", self._broker_port
        command = [*ROADWATCH, "office", *map(str, (self.repo, *ports, *options))]
        with self.log.open("w") as log:
            self.process = self._rig.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
            )
        self._rig.callback(self.process.terminate)
        said = self.process.stdout.readline()
        assert said, self.log.read_text()
        self.url = said.split()[-1]
        wait_until(lambda: "Collecting from" in self.log.read_text(), "the collector")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

        def has_ended():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._broker_port))

        wait_until(has_ended, "the broker to end with its office")

    def enrol(self, vehicle):
        path = self._rig.folder / f"{vehicle}.enrolment"
        self.command("enrol", vehicle, "-o", path)
        return json.loads(path.read_text())


class Webhook:
    def __init__(self, rig):
        self.messages, self.status, self.tries, hook = [], 200, 0, self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), hook.status
                hook.messages += [message] * (status == 200)
                self.send_response(status)
                self.end_headers()
                hook.tries += 1

            def log_message(self, *_):
                pass

        server = rig.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rig.callback(server.shutdown)
        self.port = server.server_port
        self.url = f"json://127.0.0.1:{self.port}/s3cret-token"

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


class MailServer:
    def __init__(self, rig):
        self.messages, self.port = [], free_port()
        server = Controller(self, "127.0.0.1", self.port)
        server.start()
        rig.callback(server.stop)

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

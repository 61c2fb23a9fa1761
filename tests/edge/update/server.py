"""A real HTTP server on loopback for a repository. It counts bytes, resumes, and can misbehave."""

import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Range"]))
        self.server.bytes_moved += len(self.raw_requestline) + len(self.headers.as_bytes()) + len(self.headers) + 1
        write = self.wfile.write

        def counted_write(data):
            self.server.bytes_moved += len(data)
            return write(data)

        self.wfile.write = counted_write
        fault = next((fault for end, fault in self.server.faults.items() if self.path.endswith(end)), None)
        with suppress(ConnectionError):
            (fault or SimpleHTTPRequestHandler.do_GET)(self)

    def begin(self, resumes=True):
        """Send the headers for the file that was asked for, and give the bytes that should follow."""
        data = Path(self.translate_path(self.path)).read_bytes()
        start = int(self.headers["Range"][6:-1]) if resumes and self.headers["Range"] else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        return data[start:]

    def log_message(self, *_):
        pass


def endless(handler, status=200, headers=()):
    handler.send_response(status)
    for header in headers:
        handler.send_header(*header)
    handler.end_headers()
    while not handler.server.closing.is_set():
        handler.wfile.write(bytes(65536))


def stalling(handler):
    handler.wfile.write(handler.begin()[:10])
    handler.server.closing.wait()


def dripping_headers(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nX-Slow: ")
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b"z")


def breaking_after(size_bytes, resumes=True):
    return lambda handler: handler.wfile.write(handler.begin(resumes)[:size_bytes])


def sending(data):
    return lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + data)


def answering(status):
    return lambda handler: handler.send_error(status)


@contextmanager
def serve(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.faults, server.bytes_moved, server.closing = [], {}, 0, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()

"""A webhook receiver on loopback. It is down until it is entered.

A path chooses its reply: /hang never ends its headers, /garbage is not HTTP, and /moved redirects to /. Any other gets
`status`.
"""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import openai

from headrace.local.stack.process import free_port
from tests.support.cluster import until


class Call(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def unwrap(self, secret):
        return openai.OpenAI(api_key="none").webhooks.unwrap(self.body, self.headers, secret=secret)


class Receiver:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.status = 204
        self.calls = []
        self.closed = False

    def __enter__(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.receiver = self
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self._server.shutdown()
        self._server.server_close()

    def at(self, path):
        return [call for call in self.calls if call.path == path]

    def wait(self, count=1, path="/"):
        until(lambda: len(self.at(path)) >= count, what=f"{count} calls to {path}")
        return self.at(path)


class _Server(ThreadingHTTPServer):
    # With the default of 5, connections that come together wait seconds.
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status = receiver.status
        receiver.calls.append(Call(self.path, dict(self.headers), body))
        if self.path == "/hang":
            self._drip(receiver)
        elif self.path == "/garbage":
            self.wfile.write(b"private words\r\n\r\n")
        else:
            self.send_response(307 if self.path == "/moved" else status)
            self.send_header("location", "/")
            self.end_headers()

    def _drip(self, receiver):
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
            while not receiver.closed:
                self.wfile.write(b"a")
                time.sleep(0.1)

    def log_message(self, *_):
        pass

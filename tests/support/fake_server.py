"""An OpenAI-compatible server that answers with a hash of the prompt, and misbehaves on request.

Words in a prompt: HTTP-504 (any status; with TWICE, only twice), DROP (no reply), HANG, and ODD-3 (that one of ODD or
ODD_VECTORS). `healed` ends them all but ODD. `fault` is a status and an error that every request gets.
SAY and NEAR are as for the fake engine.
"""

import base64
import json
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.fake_engine import answer_to, vector_near

WIDTH = 8
ODD = [
    {"choices": [None]},
    {"choices": [{"message": {"content": 7}}]},
    {"choices": [{"message": "text"}]},
    {"choices": [{"message": {"content": "text"}, "finish_reason": 1}]},
    {"choices": [{}]},
    {"choices": []},
    {"choices": {"message": {"content": "text"}}},
    {"error": {"message": "Upstream failed."}},
    [],
    b"<html>Sign in</html>",
    b'{"choices": [{"message": {"content": "\\ud800"}}]}',
    b'{"choices": [{"message": {"content": "text"}}], "deep": ' + b"[" * 500 + b"]" * 500 + b"}",
]
ODD_VECTORS = [
    {"data": [{"embedding": base64.b64encode(bytes(4 * WIDTH - 4)).decode()}]},
    {"data": [{"embedding": base64.b64encode(bytes(4 * WIDTH + 1)).decode()}]},
    {"data": [{"embedding": [0.5] * (WIDTH + 1)}]},
    {"data": [{"embedding": [None] * WIDTH}]},
    {"data": [{"embedding": [1e300] * WIDTH}]},
    {"data": [{"embedding": [0.5] * WIDTH}] * 2},
    {"data": [{"embedding": "not base64"}]},
    {"data": [{"embedding": None}]},
    {"data": [None]},
    {"data": []},
]


def error(message, **more):
    return {"error": {"message": message, **more}}


def chat(text):
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"completion_tokens": 3}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body, indent=2).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def do_GET(self):
        self.reply(200, {"data": []})

    def do_POST(self):
        with suppress(ValueError, ConnectionError):  # Its worker was killed.
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if answer := self.server.take(self.path, self.headers["authorization"], body):
                self.reply(*answer)


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seconds=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seconds = seconds
        self.fault = None
        self.healed = threading.Event()
        self.tries, self.seen = Counter(), set()
        self.active = self.most = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.healed.set()
        self.shutdown()
        self.server_close()

    def model(self, **settings):
        base_url = f"http://127.0.0.1:{self.server_port}/v1/"
        usual = {"engine": "openai", "source": "theirs", "base_url": base_url, "api_key": "k", "concurrency": 4}
        return usual | settings

    def take(self, path, key, body):
        prompt = body["messages"][-1]["content"] if "messages" in body else body["input"]
        with self._lock:
            self.seen.add((path, body["model"], key))
            self.tries[prompt] += 1
            self.active += 1
            self.most = max(self.most, self.active)
        time.sleep(self.seconds)
        with self._lock:
            self.active -= 1
        if key != "Bearer k":
            return 401, error(f"Incorrect API key provided: {key}.")
        return self.fault or self._answer_unless_told(body, prompt)

    def _answer_unless_told(self, body, prompt):
        if odd := re.search(r"ODD-(\d+)", prompt):
            return 200, (ODD if "messages" in body else ODD_VECTORS)[int(odd[1])]
        if "HANG" in prompt:
            self.healed.wait()
        if self.healed.is_set() or ("TWICE" in prompt and self.tries[prompt] > 2):
            return self.answer(body, prompt)
        if status := re.search(r"HTTP-(\d+)", prompt):
            return int(status[1]), error(prompt)
        return None if "DROP" in prompt else self.answer(body, prompt)

    def answer(self, body, prompt):
        if "messages" in body:
            return 200, chat(prompt.partition("SAY ")[2] or answer_to(prompt))
        vector = vector_near(prompt, WIDTH)
        written = memoryview(vector).cast("f").tolist() if "NUMBERS" in prompt else base64.b64encode(vector).decode()
        return 200, {"data": [{"embedding": written}]}

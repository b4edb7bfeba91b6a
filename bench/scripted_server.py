"""An OpenAI-compatible server that does as it is told: slow, faulty or refusing."""

import json
import random
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def prompt_of(body):
    return body["messages"][0]["content"] if "messages" in body else body["prompt"]


def reply(body, text=None, count=None, finish="stop", usage=None, **message):
    """A word counts as a token. Without `text`, choice i is noise that depends on seed + i."""
    choices = []
    for index in range(count or body.get("n", 1)):
        noise = random.Random(f"{prompt_of(body)}{body.get('seed', 0) + index}")
        most = body.get("max_tokens") or body.get("max_completion_tokens") or 1
        words = " ".join(noise.choice(["the", "of", "a", "is", "in", "to"]) for _ in range(most))
        own = words if text is None else text
        content = {"message": {"content": own, **message}} if "messages" in body else {"text": own}
        choices.append(
            {"index": index, "finish_reason": finish, **content, "length": len(own.split())}
        )
    counted = {
        "prompt_tokens": len(str(prompt_of(body)).split()),
        "completion_tokens": sum(choice.pop("length") for choice in choices),
    }
    return 200, {"model": body["model"], "choices": choices[::-1], "usage": usage or counted}


def error(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, started = self.server, time.perf_counter()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(server.delay)
        status, answer, *headers = server.respond(body)
        with server.lock:
            server.busy -= 1
            server.spans.append((started, time.perf_counter()))
            if status == 200 and isinstance(answer, dict):
                server.paid.append(body)
                usage = answer.get("usage") or {}
                server.tokens += usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
        self._send(status, answer, *headers)

    def do_GET(self):
        self._send(200, {"data": [{"id": self.server.weights}]})

    def _send(self, status, answer, headers=None):
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in {**own, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, respond, delay):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.delay, self.lock = respond, delay, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.paid, self.spans = [], [], [], []
        self.weights = "first.gguf"
        self.busy = self.most_busy = self.tokens = 0


@contextmanager
def scripted(respond=reply, delay=0.0):
    with _Server(respond, delay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""A local OpenAI-compatible server that replies as a test tells it to."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """`text` is the assistant's message; `raw` replaces the whole body."""

    text: str = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    raw: bytes | None = None
    finish_reason: str = "stop"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(request)
        reply = model.script(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        model.stopped.wait(reply.delay)
        message = {"role": "assistant", "content": reply.text}
        completion = {
            "id": "scripted",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": reply.finish_reason, "message": message}],
        }
        body = json.dumps(completion).encode() if reply.raw is None else reply.raw
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """`script` maps a request to a `Reply` or a text. Pass `**model.settings` to `mesh.start`."""

    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.stopped = script, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.settings = {"model": "scripted", "model_url": self.url}

    def handle_error(self, request, client_address):
        """A caller that timed out has hung up, which is no error here."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()

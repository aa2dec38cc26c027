"""An OpenAI-style server on loopback, which says what a test tells it to."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response as it is. `body` is JSON, text or bytes. A status of 0 hangs up instead."""

    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", usage=None, **message):
    """A 200 reply. `message` takes further fields, such as `reasoning`."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    return Raw(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


def response(*items, incomplete=None, usage=None, **fields):
    """A 200 reply of the Responses API. An item may be plain text, for a message."""
    output = [output_message(item) if isinstance(item, str) else item for item in items]
    status = {"status": "incomplete", "incomplete_details": {"reason": incomplete}}
    body = {"object": "response", "status": "completed", "error": None, "output": output}
    return Raw(200, body | {"usage": usage} | (status if incomplete else {}) | fields)


def output_message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return item | {"content": content} | fields


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


class ScriptedServer:
    """`script` is a list of replies, one reply for all, or a function of the request's body.

    A reply is text or a `Raw`. `requests` holds the bodies sent to either API, and `headers`
    the headers of all requests. A list that has run out answers 400.
    """

    def __init__(self, script, *, models=("scripted",), port=0):
        self.requests = []
        self.headers = []
        self.connections = []
        self.models = models  # names, or a `Raw`
        self._script = list(script) if isinstance(script, list | tuple) else script
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.owner = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, body):
        self.requests.append(body)
        if callable(self._script):
            reply = self._script(body)
        elif isinstance(self._script, list):
            reply = self._script.pop(0) if self._script else error(400, "The script has run out.")
        else:
            reply = self._script
        if isinstance(reply, Raw):
            return reply
        if "input" in body:
            usage = {"input_tokens": len(str(body["input"])) // 4, "output_tokens": len(reply) // 4}
            return response(reply, usage=usage)
        size = sum(len(str(message["content"])) // 4 + 4 for message in body["messages"])
        return completion(
            reply, usage={"prompt_tokens": size, "completion_tokens": len(reply) // 4 + 1}
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        models = self.server.owner.models
        if not isinstance(models, Raw):
            models = Raw(200, {"object": "list", "data": [{"id": name} for name in models]})
        self._respond("/v1/models", lambda: models)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        route = "/v1/responses" if "input" in body else "/v1/chat/completions"
        self._respond(route, lambda: self.server.owner.answer(body))

    def _respond(self, route, answer):
        self.server.owner.headers.append({k.lower(): v for k, v in self.headers.items()})
        reply = answer() if self.path.partition("?")[0] == route else Raw(404, "Not Found")
        if reply.status == 0:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        content = body.encode() if isinstance(body, str) else body
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

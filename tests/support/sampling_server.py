"""A generator that echoes each request's seed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.trajectories import calls


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        if refusal := server.refuse(body):
            status, answer = 400, {"error": {"message": refusal}}
        else:
            choices = [
                {
                    "index": index,
                    "message": server.reply(f"echo {body['seed']} {index}"),
                    "finish_reason": "length" if index == server.cut_off else "stop",
                }
                for index in range(body["n"])
            ]
            status, answer = 200, {"choices": choices}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def sampling_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cut_off = [], None
        server.reply, server.refuse = calls, lambda body: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()

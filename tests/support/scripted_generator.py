"""A loopback generator that solves the test tasks in two steps, and then says it is done."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL = "org/scripted"
REASONING = "private reasoning"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class ScriptedGenerator(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys = [], set()
        self.refusal = None
        """An HTTP status with which to answer everything."""
        self.before_step = lambda word, turn: None
        self.script = lambda word: [f"echo {word} > /app/word.txt", "cat /app/word.txt"]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def choices(self, body):
        """The scripted sample. Of several, one before it does not parse, and the rest differ."""
        task = re.search(r"Write the word (\w+)", json.dumps(body["messages"]))
        if task is None:
            return [{"content": "Yes."}]
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        self.requests.append(body)
        self.before_step(task[1], turn)
        scripted = self.script(task[1])[turn : turn + 1] or [None]
        commands = [*scripted, *(f"echo other {index}" for index in range(body["n"] - 2))]
        reply = tool_call if body.get("tools") else terminus
        samples = [reply(command, turn) for command in commands]
        return [{"content": "Hmm."}, *samples] if body["n"] > 1 else samples


def tool_call(command, turn):
    function = {"name": "bash", "arguments": json.dumps({"command": command or SUBMIT})}
    call = {"id": f"call_{turn}", "type": "function", "function": function}
    return {"content": f"{REASONING}</think>", "tool_calls": [call]}


def terminus(command, turn):
    typed = [{"keystrokes": f"{command}\n", "duration": 0.5}] if command else []
    reply = {"analysis": REASONING, "plan": "", "commands": typed, "task_complete": not command}
    return {"content": json.dumps(reply)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choices = [
            {"index": index, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
            for index, message in enumerate(self.server.choices(body))
        ]
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        head = {"id": "reply", "object": "chat.completion", "created": 0, "model": MODEL}
        self.answer({**head, "choices": choices, "usage": usage})

    def answer(self, content):
        self.server.keys.add(self.headers["Authorization"])
        refusal = self.server.refusal
        with suppress(ConnectionError):
            self.send_response(refusal or 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            error = {"error": {"message": "out of order"}}
            self.wfile.write(json.dumps(error if refusal else content).encode())

    def log_message(self, *_):
        pass


HARBOR_FILES = Path(__file__).parents[1] / "environments" / "harbor"

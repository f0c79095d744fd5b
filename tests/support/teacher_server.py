"""A loopback teacher that answers like OpenAI's API and bills by its documented rules.

    with TeacherServer() as server:
        ...  # teacher.base_url = server.url
        server.bill

It shares no code with the client, so that each checks the other. A cache hit needs a breakpoint at
the end of the same prefix, of 1,024 tokens or more, written by a request that has since finished,
under the same model, effort, schema and cache key, within the last 30 minutes.
"""

import hashlib
import json
import math
import re
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# USD per million tokens: input, cache read, cache write, output. Other models are free.
PRICES = {
    **dict.fromkeys(["gpt-5.6-sol", "gpt-5.6"], (5, 0.5, 6.25, 30)),
    "gpt-5.6-terra": (2, 0.2, 2.5, 12),
    **dict.fromkeys(["gpt-6.1-sol", "gpt-6.2-sol"], (2, 0.1, 2.5, 10)),
}
# What SmolLM2's tokenizer gives on prompts from real terminal runs.
BYTES_PER_TOKEN = 2.73
OPENAI_ONLY = {"prompt_cache_options", "prompt_cache_key", "safety_identifier", "service_tier"}
_CANDIDATES = re.compile(r"(?s).*^(?:# Candidate A\n|A:)(.*)^(?:# Candidate B\n|B:)(.*)", re.M)


@dataclass
class Received:
    number: int
    """Counts from 1."""
    body: dict
    text: str
    api_key: str


@dataclass
class Say:
    """A billed reply."""

    text: str
    cut_off: bool = False
    refusal: bool = False
    commentary: str = ""
    tier: str | None = None
    with_usage: bool = True
    dropped: bool = False
    """The connection closes instead."""


@dataclass
class Error:
    """An unbilled reply."""

    status: int
    code: str | None = None
    message: str = "The request failed."
    param: str | None = None
    headers: dict = field(default_factory=dict)

    raw: object = None
    """Another provider's form of the body."""

    def body(self):
        return self.raw or {
            "error": {"message": self.message, "code": self.code, "param": self.param}
        }


def verdict(winner, a, b):
    reasoning = f"A scores {a} and B scores {b}. " + "The evidence so far supports this. " * 12
    return json.dumps({"reasoning": reasoning, "scores": {"A": a, "B": b}, "winner": winner})


def fair_verdict(prompt):
    """Each candidate's score comes from its own text, whichever place it is shown in."""
    if '"B": <integer>, ...}' in prompt:
        return fair_scores(prompt)
    found = _CANDIDATES.match(prompt)
    texts = found.groups() if found else (prompt, prompt[::-1])
    a, b = map(fair_score, texts)
    return verdict("A" if a > b else "B" if b > a else "TIE", a, b)


def listed(prompt):
    """A listwise prompt's candidates, by label."""
    found = re.finditer(r"(?ms)^# Candidate ([A-Z]+)\n(`{3,})\n(.*?)\n\2$", prompt)
    return {match[1]: match[3] for match in found}


def fair_score(command):
    return hashlib.sha256(command.strip().encode()).digest()[0] % 10 + 1


def fair_scores(prompt):
    scores = {label: fair_score(command) for label, command in listed(prompt).items()}
    return json.dumps({"reasoning": "Some of these help more than others.", "scores": scores})


def count_by_bytes(text):
    return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)


class TeacherServer:
    prices = PRICES
    uncapped_thinking = 0
    paths = ("/v1/responses", "/v1/chat/completions")

    def __init__(
        self,
        script=lambda received: None,
        *,
        latency=0.0,
        output_tokens=500,
        count_tokens=count_by_bytes,
        keep_requests=True,
    ):
        """`script` maps a `Received` to a text, a `Say`, an `Error`, or None for a fair verdict."""
        self.script, self.latency, self.output_tokens = script, latency, output_tokens
        self.count_tokens, self.keep_requests = count_tokens, keep_requests
        self.requests, self.usages = [], []
        self.calls = self.most_in_flight = 0
        self.bill = 0.0
        self.tokens = Counter()
        self.batch_api = BatchApi(self)
        self._in_flight, self._cache, self._lock = 0, {}, threading.Lock()

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.teacher = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, body, api_key, *, in_batch=False):
        """The status, body and headers of the reply, or None to drop the connection."""
        parts = _parts(body)
        with self._lock:
            self.calls += 1
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            received = Received(self.calls, body, "".join(text for _, text, _ in parts), api_key)
            if self.keep_requests:
                self.requests.append(received)
        try:
            usage, prefixes = self._read_cache(body, parts)
            reply = (
                self.rejection(body, parts) or self.script(received) or fair_verdict(received.text)
            )
            if isinstance(reply, Error):
                return reply.status, reply.body(), reply.headers
            time.sleep(self.latency)
            reply = Say(reply) if isinstance(reply, str) else reply
            cap = next((n for name, n in body.items() if name.startswith("max_")), math.inf)
            usage["output"] = min(self.output_tokens, cap) + self.uncapped_thinking
            tier = reply.tier or body.get("service_tier", "default")
            usd = self._charge(body["model"], usage, "batch" if in_batch else tier, prefixes)
            cut_off = reply.cut_off or cap < self.output_tokens
            content = {"id": f"r{received.number}", "model": body["model"]}
            content |= self.render(body, reply, cut_off, usage, tier, usd)
            if not reply.with_usage:
                del content["usage"]
            return None if reply.dropped else (200, content, {})
        finally:
            with self._lock:
                self._in_flight -= 1

    def key_in(self, url, headers):
        """None refuses the request."""
        return headers.get("Authorization", "").removeprefix("Bearer ")

    def rejection(self, body, parts):
        marks = sum(marked for _, _, marked in parts)
        if body["model"] in self.prices:
            refused = {"temperature", "top_p", "n", "max_tokens"} & body.keys()
        else:
            refused = OPENAI_ONLY & body.keys()
        if marks > (4 if body["model"] in self.prices else 0):
            refused.add("prompt_cache_breakpoint")
        if body.get("service_tier") == "flex" and not self.has_flex(body["model"]):
            refused.add("service_tier")
        return unsupported(refused)

    def has_flex(self, model):
        return model != "gpt-6.2-sol"

    def render(self, body, reply, cut_off, usage, tier, usd):
        render = _completion if "messages" in body else _response
        return render(reply, cut_off, usage) | {"service_tier": tier}

    def caches_last_part(self, body):
        return body.get("prompt_cache_options", {}).get("mode") != "explicit"

    def _read_cache(self, body, parts):
        shaping = [body.get(name) for name in ("model", "prompt_cache_key", "reasoning_effort")]
        schema = body.get("text") or body.get("response_format") or body.get("output_config")
        prefix = hashlib.blake2b(json.dumps([shaping, body.get("reasoning"), schema]).encode())
        total = self.count_tokens(json.dumps(schema)) if schema else 0
        implicit = self.caches_last_part(body)
        prefixes, role = {}, None
        for index, (part_role, text, marked) in enumerate(parts, start=1):
            total += self.count_tokens(text) + 4 * (part_role != role)
            prefix.update(f"\0{part_role}\0{text}".encode())
            role = part_role
            if (marked or (implicit and index == len(parts))) and total >= 1024:
                prefixes[prefix.digest()] = total
        if body["model"] not in self.prices:
            prefixes = {}
        now = time.monotonic()
        read = max((n for key, n in prefixes.items() if self._cache.get(key, 0) > now), default=0)
        written = max(prefixes.values(), default=0) - read
        return {"input": total, "read": read, "written": written}, prefixes

    def _charge(self, model, usage, tier, prefixes):
        ordinary, read, written, output = self.prices.get(model, (0, 0, 0, 0))
        cost_in = (usage["input"] - usage["read"] - usage["written"]) * ordinary
        cost_in += usage["read"] * read + usage["written"] * written
        cost_out = usage["output"] * output
        cost = 2 * cost_in + 1.5 * cost_out if usage["input"] > 272_000 else cost_in + cost_out
        usd = cost / 1e6 / (2 if tier in ("flex", "batch") else 1)
        with self._lock:
            self.bill += usd
            self.tokens.update(usage)
            self._cache.update(dict.fromkeys(prefixes, time.monotonic() + 30 * 60))
            if self.keep_requests:
                self.usages.append(usage)
        return usd


class BatchApi:
    """Files and batches, each visible only under the key that made it. Results come reversed."""

    def __init__(self, teacher):
        self.files, self.batches, self.owners = {}, {}, {}
        self.polls_in_progress = 1
        """How often a batch is reported as unfinished."""
        self.endings = []
        """For the next batches: a status, and how many requests finish before it."""
        self.lost_results = 0
        self.create_faults = []
        """For the next creations: an `Error`, or "drop" to lose the reply of one that succeeds."""
        self._teacher, self._lock = teacher, threading.Lock()

    def handle(self, method, path, query, headers, content, api_key):
        with self._lock:
            match method, path:
                case "POST", ["files"]:
                    form = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content
                    parts = BytesParser().parsebytes(form).get_payload()
                    data = next(p.get_payload(decode=True) for p in parts if p.get_filename())
                    return 200, {"id": self._store(data, api_key)}, {}
                case "POST", ["batches"]:
                    return self._create(json.loads(content), api_key)
                case "GET", ["batches"]:
                    own = [name for name in reversed(self.batches) if self.owners[name] == api_key]
                    rest = own[own.index(query["after"][0]) + 1 :] if "after" in query else own
                    page = [self.batches[name] for name in rest[:2]]
                    return 200, {"data": page, "has_more": len(rest) > 2}, {}
                case "GET", [_, name, *_] if self.owners.get(name) != api_key:
                    return 404, Error(404, message=f"No such object: {name}").body(), {}
                case "GET", ["batches", name]:
                    return 200, self._advance(self.batches[name], api_key), {}
                case "GET", ["files", name]:
                    return 200, {"id": name}, {}
                case "GET", ["files", name, "content"]:
                    return 200, self.files[name], {}
        return 404, Error(404).body(), {}

    def _store(self, data, api_key):
        name = f"file-{len(self.files)}"
        self.files[name], self.owners[name] = data, api_key
        return name

    def _create(self, request, api_key):
        fault = self.create_faults.pop(0) if self.create_faults else None
        data = self.files[request["input_file_id"]]
        if data.count(b"\n") > 50_000 or len(data) > 200e6 or request["completion_window"] != "24h":
            fault = Error(400, message="The batch breaks a limit.")
        if isinstance(fault, Error):
            return fault.status, fault.body(), {}
        name = f"batch-{len(self.batches)}"
        self.batches[name] = {**request, "id": name, "status": "in_progress"}
        self.owners[name] = api_key
        return None if fault else (200, self.batches[name], {})

    def _advance(self, batch, api_key):
        batch["polls"] = batch.get("polls", 0) + 1
        if batch["polls"] <= self.polls_in_progress or batch["status"] != "in_progress":
            return batch
        batch["status"], finished = self.endings.pop(0) if self.endings else ("completed", math.inf)
        if batch["status"] == "failed":
            batch["errors"] = {"data": [{"code": "token_limit_exceeded", "message": "Queue full."}]}
            return batch
        results = {"output_file_id": [], "error_file_id": []}
        for index, line in enumerate(self.files[batch["input_file_id"]].splitlines()):
            request = json.loads(line)
            assert request["url"] == batch["endpoint"] and "service_tier" not in request["body"]
            result = {"custom_id": request["custom_id"], "response": None, "error": None}
            if index < finished:
                status, body, _ = self._teacher.answer(request["body"], api_key, in_batch=True)
                result["response"] = {"status_code": status, "body": body}
            else:
                status, result["error"] = None, {"code": f"batch_{batch['status']}"}
            if self.lost_results:
                self.lost_results -= 1
            else:
                results["output_file_id" if status == 200 else "error_file_id"].append(result)
        for name, found in results.items():
            data = "".join(json.dumps(result) + "\n" for result in reversed(found)).encode()
            batch[name] = self._store(data, api_key) if found else None
        return batch


def _parts(body):
    """The role and text of each part, and whether a breakpoint follows it."""
    messages = body.get("messages", body.get("input"))
    if isinstance(messages, str):
        return [("user", messages, False)]
    if "system" in body:
        messages = [{"role": "system", "content": body["system"]}, *messages]
    return [
        (
            message["role"],
            part["text"],
            bool({"prompt_cache_breakpoint", "cache_control"} & {*part}),
        )
        for message in messages
        for part in (
            [{"text": message["content"]}]
            if isinstance(message["content"], str)
            else message["content"]
        )
    ]


def unsupported(names):
    name = min(names, default=None)
    return name and Error(400, "unsupported_parameter", f"Unsupported parameter: '{name}'.", name)


def _response(reply, cut_off, usage):
    text = reply.text[: len(reply.text) // 2] if cut_off else reply.text
    part = {"type": "refusal", "refusal": text} if reply.refusal else None
    said = [("commentary", reply.commentary)] * bool(reply.commentary) + [("final_answer", text)]
    messages = [
        {"type": "message", "phase": phase, "content": [part or {"type": "output_text", "text": t}]}
        for phase, t in said
    ]
    return {
        "object": "response",
        "status": "incomplete" if cut_off else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": [{"type": "reasoning", "summary": []}, *messages],
        "usage": _usage(usage, "input_tokens", "output_tokens"),
    }


def _completion(reply, cut_off, usage):
    text = reply.text[: len(reply.text) // 2] if cut_off else reply.text
    message = {
        "role": "assistant",
        "content": None,
        "refusal" if reply.refusal else "content": text,
    }
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [
            {"index": 0, "message": message, "finish_reason": "length" if cut_off else "stop"}
        ],
        "usage": _usage(usage, "prompt_tokens", "completion_tokens"),
    }


def _usage(usage, read, written):
    return {
        read: usage["input"],
        f"{read}_details": {"cached_tokens": usage["read"], "cache_write_tokens": usage["written"]},
        written: usage["output"],
        f"{written}_details": {"reasoning_tokens": usage["output"] * 3 // 5},
        "total_tokens": usage["input"] + usage["output"],
    }


class _Http(ThreadingHTTPServer):
    request_queue_size = 4096

    def handle_error(self, request, client_address):
        # Tests kill their clients.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        teacher, url = self.server.teacher, urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        content = self.rfile.read(length)
        api_key = teacher.key_in(url, self.headers)
        if len(content) < length:
            reply = None
        elif api_key is None:
            reply = 401, Error(401).body(), {}
        elif url.path in teacher.paths:
            reply = teacher.answer(json.loads(content), api_key)
        else:
            path, query = url.path.split("/")[2:], parse_qs(url.query)
            reply = teacher.batch_api.handle(
                self.command, path, query, self.headers, content, api_key
            )
        if reply is None:
            self.close_connection = True
            return
        status, body, headers = reply
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        self.send_response_only(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

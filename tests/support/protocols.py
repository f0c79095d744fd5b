"""Chat Completions requests and answers, said again in the other protocols, and read back."""

import json
import uuid

from midharness.trajectories.dialects import messages, responses

PATHS = CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"


def _blocks(message):
    blocks = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    if thought := message.get("reasoning"):
        blocks.insert(0, {"type": "thinking", "thinking": thought, "signature": f"by {thought}"})
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _items(message):
    items, tag = [], uuid.uuid4().hex[:8]
    if thought := message.get("reasoning"):
        summary = [{"type": "summary_text", "text": thought}]
        sealed = {"summary": summary, "encrypted_content": f"by {thought}"}
        items.append({"type": "reasoning", "id": f"rs_{tag}", **sealed})
    if text := message.get("content"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        said = {"role": "assistant", "status": "completed", "content": content}
        items.append({"type": "message", "id": f"msg_{tag}", **said})
    for call in message.get("tool_calls", ()):
        ids = {"id": f"fc_{call['id']}", "call_id": call["id"], "status": "completed"}
        items.append({"type": "function_call", **ids, **call["function"]})
    return items


def answer_in(path, completion):
    if path == CHAT:
        return completion
    choice, tag = completion["choices"][0], uuid.uuid4().hex[:12]
    message, is_cut_off = choice["message"], choice["finish_reason"] == "length"
    usage = {"input_tokens": 100, "output_tokens": 7}
    if path == RESPONSES:
        envelope = {"id": f"resp_{tag}", "object": "response", "created_at": 1, "model": "m"}
        status, usage = "incomplete" if is_cut_off else "completed", {**usage, "total_tokens": 107}
        return {**envelope, "status": status, "output": _items(message), "usage": usage}
    reason = "max_tokens" if is_cut_off else "tool_use" if "tool_calls" in message else "end_turn"
    envelope = {"id": f"msg_{tag}", "type": "message", "role": "assistant", "model": "m"}
    ending = {"stop_reason": reason, "stop_sequence": None}
    return {**envelope, "content": _blocks(message), **ending, "usage": usage}


def request_in(path, body):
    if path == CHAT:
        return body
    functions = [tool["function"] for tool in body.get("tools", ())]
    rest = {key: value for key, value in body.items() if key not in ("messages", "tools")}
    if path == RESPONSES:
        tools = [{"type": "function", **function} for function in functions]
        items = [item for message in body["messages"] for item in _as_input(message)]
        return {**rest, "input": items, "tools": tools, "store": False}
    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
    turns = list(map(_as_turn, body["messages"]))
    return {"max_tokens": 99, **rest, "messages": turns, "tools": tools}


def _as_input(message):
    if message["role"] == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        return [{"type": "function_call_output", **result}]
    return _items(message) if message["role"] == "assistant" else [message]


def _as_turn(message):
    if message["role"] == "tool":
        result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [{"type": "tool_result", **result}]}
    return {"role": message["role"], "content": _blocks(message)}


def reply_in(answer):
    if "choices" in answer:
        return answer["choices"][0]["message"]
    if "output" in answer:
        return responses.chat_reply(answer["output"])
    return messages.chat_reply(answer["content"])


def history_in(body):
    if "input" in body:
        return responses.chat_messages(body)
    is_messages = "system" in body or isinstance(body["messages"][0]["content"], list)
    return messages.chat_messages(body) if is_messages and "n" not in body else body["messages"]

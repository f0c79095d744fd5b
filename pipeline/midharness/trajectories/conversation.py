"""From chat messages to steps."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from midharness.core.ids import digest
from midharness.core.records import Run, Step
from midharness.llm.model import Message
from midharness.trajectories.actions import (
    ActionFormat,
    ReplyRules,
    actions_in,
    final_answer,
    recorded_action,
)
from midharness.trajectories.chat_message import ChatMessage
from midharness.trajectories.documents import count_surrogates
from midharness.trajectories.instructions import (
    follow_up_in,
    is_format_error,
    leaves_the_task_to,
    names_a_submit_command,
    own_words,
    task_in,
    without_upload_notice,
)
from midharness.trajectories.records import Recording, Transcript
from midharness.trajectories.text_commands import MINI_TAG, TASK_COMPLETE
from midharness.trajectories.tool_calls import BASH_TOOL, offered, tools_seen_in

# SWE-agent and Cline end on these calls, and reject a reply without any.
_ENDING_TOOLS = {"submit", "attempt_completion"}
_MINI_SWE_AGENT = ("mini-swe-agent", "converted", "atif-converted")
_SIGNS_OF_A_COMMAND = ("```", MINI_TAG, '"keystrokes"')
_NOT_EXECUTED = "action was not executed"
_REFUSALS = (f"<exception>{_NOT_EXECUTED}<", "Previous response had parsing errors")


@dataclass
class Turns:
    """The steps of a conversation."""

    steps: list[Step] = field(default_factory=list)
    starts: dict[int, int] = field(default_factory=dict)
    """For each step that opens a turn, how many messages came before it."""
    follow_ups: list[str] = field(default_factory=list)
    """What the user has said since the last step."""
    counts: Counter[str] = field(default_factory=Counter)


def read_conversation(
    chat: Sequence[ChatMessage],
    *,
    source: str,
    action_format: ActionFormat,
    task_id: str | None = None,
    session: str | None = None,
    tools: Sequence[dict[str, Any]] | None = None,
    template: str = "",
) -> Recording:
    task = task_of(chat, template)
    messages = [message.model_dump(exclude_none=True) for message in chat]
    rules = rules_of(chat, action_format, list(tools) if tools else None, source)
    turns = read_turns(chat, rules)
    steps, counts = turns.steps, turns.counts
    for index, start in turns.starts.items():
        action = recorded_action(messages[start], action_format)
        is_answer = rules.ends_with_text and not chat[start].tool_calls
        sampled = (steps[index].command if is_answer else action,)
        steps[index] = steps[index].model_copy(update={"candidates": sampled})
    counts["runs_without_a_command"] += not steps

    first_message = task_in(next((m.content for m in chat if m.role == "user"), ""), template)
    run_id = f"{task_id or content_task_id(first_message)}__{_identity(messages, session)}"
    if action_format.startswith("tool_call"):
        tools = tools or (tools_seen_in(messages) if action_format == "tool_calls" else [BASH_TOOL])
    else:
        tools = []
    transcript = Transcript(
        run_id=run_id,
        action_format=action_format,
        tools=list(tools),
        messages=messages,
        turn_starts=turns.starts,
    )
    task_id = task_id or content_task_id(task)
    run = Run(run_id=run_id, task_id=task_id, task=task, steps=tuple(steps), source=source)
    return Recording(run, transcript if steps else None, counts, first_message=first_message)


def _identity(messages: list[Message], session: str | None) -> str:
    """A session or a call id tells runs apart from the first turn on, so the id outlasts growth."""
    first = next((n for n, message in enumerate(messages) if message["role"] == "assistant"), None)
    if first is not None and (
        session or any(call.get("id") for call in messages[first].get("tool_calls", ()))
    ):
        messages = messages[: first + 1]
    # Stored ids were made without this field.
    return digest(session, [{k: m[k] for k in m if k != "reasoning"} for m in messages])[:12]


def read_turns(chat: Sequence[ChatMessage], rules: ReplyRules) -> Turns:
    turns, opening = Turns(), _opening_length(chat)
    starts = [n for n in range(opening, len(chat)) if chat[n].role == "assistant"]
    for start, end in zip(starts, [*starts[1:], len(chat)], strict=False):
        reply, after = chat[start], chat[start + 1 : end]
        if reply.copied:
            turns.counts["copied_turns"] += 1
            continue
        message = reply.model_dump(include={"content", "tool_calls"})
        found = actions_in(message, rules.action_format)
        actions = {place: text for place, text in found.items() if text != TASK_COMPLETE}
        turns.counts["tool_calls_left_out"] += max(len(reply.tool_calls or ()) - len(actions), 0)
        # Unless it made a call or may end with text, a reply is answered by the harness.
        is_answered = not (reply.tool_calls or rules.ends_with_text) and _is_output(after)
        said = [follow_up_in(m.content) for m in after[is_answered:] if m.role == "user"]
        # A format error in a team's own words still says how to submit.
        said = [s for s in said if s and (rules.ends_with_text or not names_a_submit_command(s))]
        ends_turn = said or (end == len(chat) and not _is_rejected(after))
        outputs: list[str | None] = []
        if actions:
            outputs = list(_outputs(reply, after, rules.action_format, list(actions)))
            # Arguments and outputs can be JSON within JSON, with surrogates of their own.
            turns.counts["surrogates_replaced"] += count_surrogates([actions, outputs])
        elif rules.ends_with_text and ends_turn and (answer := final_answer(message)):
            actions, outputs = {0: answer}, ["" if said else None]
        if actions:
            turns.starts[len(turns.steps)] = start
        else:
            turns.counts["turns_without_a_command"] += 1
        for action, output in zip(actions.values(), outputs, strict=True):
            follow_ups, turns.follow_ups = tuple(turns.follow_ups), []
            step = Step(command=action.strip(), observation=output, follow_ups=follow_ups)
            turns.steps.append(step)
        turns.follow_ups += said
    return turns


def content_task_id(task: object) -> str:
    return f"task-{digest(task)[:12]}"


def task_of(chat: Sequence[ChatMessage], template: str = "") -> str:
    return "\n\n".join(without_upload_notice(task_in(p, template)) for p in _prompts(chat))


def first_prompt(chat: Sequence[ChatMessage]) -> str:
    return _prompts(chat)[0]


def opening_text(chat: Sequence[ChatMessage]) -> str:
    """All that the model was told before it first acted."""
    return "\n".join(m.content for m in chat[: _opening_length(chat)] if m.role != "assistant")


def action_format_of(chat: Sequence[ChatMessage]) -> ActionFormat:
    if any(message.tool_calls for message in chat):
        return "tool_calls"
    opening = opening_text(chat)
    if f"<{MINI_TAG}>" in opening:
        return "xml"
    return "terminus" if '"keystrokes"' in opening else "fenced"


def rules_of(
    chat: Sequence[ChatMessage], action_format: ActionFormat, tools: Any, source: str = ""
) -> ReplyRules:
    opening, schemas = opening_text(chat), None if tools is None else offered(tools)
    if action_format == "fenced":
        shown = (language for language in (MINI_TAG, "bash") if f"```{language}" in opening)
        return ReplyRules("fenced", fence_language=next(shown, None))
    names = set(schemas or ())
    needs_a_call = (
        action_format != "tool_calls"
        or source.startswith(_MINI_SWE_AGENT)
        or names & _ENDING_TOOLS
        or (len(names) < 2 and names_a_submit_command(opening))
    )
    return ReplyRules(action_format, schemas, ends_with_text=not needs_a_call)


def _prompts(chat: Sequence[ChatMessage]) -> list[str]:
    """The messages that state the task."""
    opening = chat[: _opening_length(chat)]
    prompts = [words for m in opening if m.role == "user" and (words := own_words(m.content))]
    system = [m.content for m in opening if m.role in ("system", "developer")]
    if leaves_the_task_to(system, prompts):
        prompts = [*filter(None, map(own_words, system)), *prompts]
    prompts = prompts or [m.content for m in opening if m.role == "user" and m.content.strip()]
    if not prompts:
        raise ValueError("no user message states the task")
    return prompts


def _opening_length(chat: Sequence[ChatMessage]) -> int:
    """Some harnesses have the model acknowledge their context before the user speaks."""
    asked = next((n for n, m in enumerate(chat) if m.role == "user" and own_words(m.content)), 0)
    for place, message in enumerate(chat):
        if message.role == "assistant" and (place >= asked or _acts(message)):
            return place
    return len(chat)


def _acts(reply: ChatMessage) -> bool:
    return bool(reply.tool_calls) or any(sign in reply.content for sign in _SIGNS_OF_A_COMMAND)


def _is_output(after: Sequence[ChatMessage]) -> bool:
    return bool(after) and after[0].role == "user" and after[0].may_be_output


def _is_rejected(after: Sequence[ChatMessage]) -> bool:
    return any(is_format_error(message.content) for message in after)


def _outputs(
    reply: ChatMessage, after: Sequence[ChatMessage], action_format: ActionFormat, places: list[int]
) -> Iterator[str | None]:
    if reply.tool_calls and action_format.startswith("tool_call"):
        results = [message for message in after if message.role == "tool"]
        by_id = {result.tool_call_id: result for result in results}
        ids = [call.id for call in reply.tool_calls]
        if None in ids or len(set(ids)) < len(ids) or not by_id.keys() <= set(ids):
            by_place = dict(enumerate(results))
        else:
            by_place = {place: by_id[id_] for place, id_ in enumerate(ids) if id_ in by_id}
        for place in places:
            yield _observation(by_place[place].content) if place in by_place else None
        return
    screen = _observation(after[0].content.rstrip()) if _is_output(after) else None
    # One screen answers a whole batch, and appears after its last command.
    yield from [None if screen is None else ""] * (len(places) - 1)
    yield screen


def _observation(content: str) -> str | None:
    """None if the harness says that nothing ran. mini-swe-agent's JSON becomes plain text."""
    if content.startswith(_REFUSALS):
        return None
    result: Any = None
    if content.startswith("{") and '"returncode"' in content:
        with suppress(ValueError, RecursionError):
            result = json.loads(content)
    match result:
        case {"exception_info": problem} if problem == _NOT_EXECUTED:
            return None
        case {"returncode": code, "output": str(output)}:
            pass
        case {"returncode": code, "output_head": str(head), "output_tail": str(tail)}:
            output = f"{head}\n[output elided]\n{tail}"
        case _:
            return content
    parts = output.rstrip(), result.get("exception_info"), f"(exit_code={code})"
    return "\n\n".join(str(part) for part in parts if part)

"""From messages to token ids and back. Training and serving both go through here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

from midharness.core.errors import ModelError
from midharness.judging.calls import LabelPair
from midharness.llm.chat_template import require_verifier_template
from midharness.llm.encoding import Encoder
from midharness.llm.model import Message, Request
from midharness.llm.weights import explained_loading
from midharness.prefix.tree import common_length


class UnfitMessages(ModelError, TemplateError):
    """The model's chat template will not take them."""


class Chat:
    def __init__(self, model: str) -> None:
        with explained_loading(model):
            self.tokenizer: Any = AutoTokenizer.from_pretrained(model)
        if not self.tokenizer.chat_template:
            raise ModelError(
                f"{model} has no chat template, and guessing one could make training prompts "
                "differ from served ones. Use its instruction-tuned release."
            )
        # Some tokenizer files carry a length limit, which would cut rows without a word.
        self.tokenizer.backend_tokenizer.no_truncation()
        self.tokenizer.backend_tokenizer.no_padding()
        self._encoder = Encoder(self.tokenizer.backend_tokenizer)
        self._model = model

    def prompts(self, requests: Sequence[Request]) -> list[list[int]]:
        """The same ids as a server makes of these requests."""
        return self._encoder.encode([self._text(request) for request in requests])

    def answers(self, texts: Sequence[str]) -> list[list[int]]:
        require_verifier_template(self._model, self.tokenizer.get_chat_template())
        # Not through the template, which may rewrite an answer or the prompt before it.
        return [[*ids, self.end_of_turn] for ids in self._encoder.encode(texts)]

    def are_over(
        self, requests: Sequence[Request], answers: Sequence[str], limit: int
    ) -> list[bool]:
        """Whether each prompt, with its answer and end of turn, has more than `limit` tokens."""
        return self._encoder.are_over(
            zip(map(self._text, requests), answers, strict=True), limit - 1
        )

    @cached_property
    def end_of_turn(self) -> int:
        exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "<reply>"}]
        text = self.tokenizer.apply_chat_template(exchange, tokenize=False)
        (closing,) = self._encoder.encode([text.rpartition("<reply>")[2].strip()])
        added = self.tokenizer.added_tokens_decoder
        return int(closing[0] if closing and closing[0] in added else self.tokenizer.eos_token_id)

    def label_ids(self, labels: LabelPair) -> list[int]:
        """The first tokens in which the two labels differ."""
        first, second = self._encoder.encode([labels.first, labels.second])
        place = common_length(first, second)
        return [first[place], second[place]]

    def text(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids))

    def tool_reply(self, request: Request, prompt: list[int], ids: list[int]) -> Message:
        """A reply that may hold tool calls, in the form that a server would return."""
        from trl.chat_template_utils import add_response_schema, parse_response

        if getattr(self.tokenizer, "response_template", None) is None:
            try:
                add_response_schema(self.tokenizer)
            except ValueError:
                raise ModelError(
                    f"The tool calls of {self._model} cannot be read in process. Serve it and set "
                    "generator.base_url, or set generator.action_format to line."
                ) from None
        message: Message = parse_response(
            self.tokenizer, [*ids, self.end_of_turn], prompt, list(request.tools)
        )
        for number, call in enumerate(message.get("tool_calls", [])):
            call["id"] = f"call_{request.seed:x}_{number}"
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        return message

    def _text(self, request: Request) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                [_for_template(message) for message in request.messages],
                tools=list(request.tools) or None,
                tokenize=False,
                add_generation_prompt=True,
                **({} if request.thinking is None else {"enable_thinking": request.thinking}),
            )
        except TemplateError as error:
            raise UnfitMessages(
                f"The chat template of {self._model} refuses these messages ({error}). "
                "Set `model` to one whose template takes them."
            ) from None
        return text + request.prefill


def _for_template(message: Message) -> Message:
    """The API spells a call's arguments as JSON text, and templates want an object."""
    calls = []
    for call in message.get("tool_calls") or []:
        arguments = call["function"].get("arguments")
        with suppress(ValueError, TypeError):
            arguments = json.loads(arguments)
        arguments = arguments if isinstance(arguments, dict) else {}
        calls.append({**call, "function": {**call["function"], "arguments": arguments}})
    message = {**message, "content": message.get("content") or ""}
    return {**message, "tool_calls": calls} if calls else message

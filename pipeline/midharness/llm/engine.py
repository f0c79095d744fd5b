"""A base model and its adapters in this process, answering batches of requests."""

import gc
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from midharness.core.allocator import keep_freed_memory
from midharness.core.ids import seeded
from midharness.judging.calls import Usage
from midharness.llm.chat import Chat
from midharness.llm.model import PromptTooLong, Request, Sample
from midharness.llm.sampling import Draft, complete
from midharness.llm.weights import (
    attach_adapters,
    context_length,
    inference_options,
    load_base,
    load_config,
)
from midharness.prefix.decoding import Decoder, SeparateDecoder, SharedDecoder
from midharness.prefix.model import can_share_prefixes, share_prefixes
from midharness.prefix.tree import Row, common_length, split_by_budget
from midharness.prefix.trunks import Trunks

log = logging.getLogger(__name__)

# These bound the memory of one batch.
BATCH_TOKENS = 16_384
BATCH_ROWS = 128
SHORT_REPLY_TOKENS = 128
"""Replies this short get four times the rows, since each step has a cost whatever it holds."""
UNSHARED_TOKENS = 32_768
CPU_BATCH_BYTES = 2**28
"""Of a batch's keys and values. On a CPU, larger batches are no faster."""
TINY_WIDTH = 256
"""Narrower models take too little memory to be worth a garbage collection."""

KEPT_BYTES = 2**30
"""Of agents' states, between their steps. A GPU gives a tenth of its memory."""
APART_FROM_TOKENS = 1_024
"""Shorter states cost less run again in one batch than continued one at a time."""
SEAM_TOKENS = 2
"""A state's last tokens may be cut otherwise once a step follows them."""


class LabelLogits(NamedTuple):
    """Of the request's two labels, as the first token of the reply."""

    a: float
    b: float
    prompt_tokens: int


class Engine:
    def __init__(
        self, model: str, adapters: Mapping[str, Path] | None = None, *, share: bool = True
    ) -> None:
        config = load_config(model)
        self.chat = Chat(model)
        if getattr(config.get_text_config(), "hidden_size", TINY_WIDTH) >= TINY_WIDTH:
            gc.collect()  # Reference cycles keep every earlier stage's model and its trunks.
        self._base = load_base(model, **inference_options(config))
        self._most_tokens = 2**31
        if self._base.device.type == "cpu":
            keep_freed_memory()
            self._most_tokens = CPU_BATCH_BYTES // _token_bytes(self._base)
        self._peft = attach_adapters(self._base, adapters) if adapters else None
        self._context = context_length(config) or 2**31
        self._ends = {self.chat.end_of_turn, self.chat.tokenizer.eos_token_id}
        self._share = share and can_share_prefixes(config)
        on_gpu = self._base.device.type == "cuda"
        self.trunks = Trunks(
            torch.cuda.get_device_properties().total_memory // 10 if on_gpu else KEPT_BYTES
        )
        if self._share:
            share_prefixes(self._base)
        elif share:
            log.warning(
                "Prefix sharing is not proved for %s: running rows alone.", config.model_type
            )

    def sample(self, requests: Sequence[Request]) -> list[list[Sample] | PromptTooLong]:
        replies = [
            [
                Draft(
                    request,
                    prompt,
                    limit=min(request.max_tokens, self._context - len(prompt)),
                    rng=seeded(request.seed + number),
                )
                for number in range(request.n)
            ]
            for request, prompt in zip(requests, self.chat.prompts(requests), strict=True)
        ]
        drafts = [draft for reply in replies for draft in reply if draft.limit > 0]
        for group, decoder in self._batches(
            [(d.request, d.prompt) for d in drafts], continued=True
        ):
            complete([drafts[row] for row in group], decoder, self._add_token)
        return [
            [self._sample(draft) for draft in reply]
            if reply[0].limit > 0
            else self._too_long(reply[0].prompt)
            for reply in replies
        ]

    def label_logits(self, requests: Sequence[Request]) -> list[LabelLogits | PromptTooLong]:
        prompts = self.chat.prompts(requests)
        fitting = [row for row, prompt in enumerate(prompts) if len(prompt) < self._context]
        found = {}
        for group, decoder in self._batches([(requests[row], prompts[row]) for row in fitting]):
            rows = [fitting[place] for place in group]
            logits = {
                labels: decoder.logits(self.chat.label_ids(labels)).tolist()
                for labels in {requests[row].labels for row in rows}
            }
            for place, row in enumerate(rows):
                a, b = logits[requests[row].labels][place]
                found[row] = LabelLogits(a, b, len(prompts[row]))
        return [found.get(row) or self._too_long(prompt) for row, prompt in enumerate(prompts)]

    def first_logprobs(self, requests: Sequence[Request]) -> Tensor:
        """[requests, vocabulary]: of the first token of the reply."""
        found: dict[int, Tensor] = {}
        prompts = self.chat.prompts(requests)
        for group, decoder in self._batches(list(zip(requests, prompts, strict=True))):
            found |= dict(zip(group, decoder.logits().float(), strict=True))
        return torch.stack([found[row] for row in range(len(requests))]).log_softmax(-1)

    def _batches(
        self, rows: Sequence[tuple[Request, list[int]]], *, continued: bool = False
    ) -> Iterator[tuple[list[int], Decoder]]:
        """Groups of rows with their prompts already run. The group's adapter stays on meanwhile."""
        longest = max((request.max_tokens for request, _ in rows), default=0)
        most_rows = 4 * BATCH_ROWS if continued and longest <= SHORT_REPLY_TOKENS else BATCH_ROWS
        reply = min(longest, SHORT_REPLY_TOKENS)
        budget = min(BATCH_TOKENS, self._most_tokens)
        unshared = min(UNSHARED_TOKENS, 2 * self._most_tokens)

        def allows(past_state: int, count: int, own_tokens: int) -> bool:
            # To go on, each row needs a copy of the keys that are not in the trunk, and adds more.
            fits = not continued or count * (past_state + own_tokens + reply) <= unshared
            return self._share and count <= most_rows and fits

        for adapter, state, members in self._by_state(rows):
            with self._switched_to(adapter), torch.inference_mode():
                prompts = [rows[row][1] for row in members]
                past_state = common_length(min(prompts), max(prompts)) - len(state) if state else 0
                groups = split_by_budget(prompts, budget, partial(allows, past_state))
                # Groups are sorted, so their outermost rows are the first to part from a stem.
                edges = [np.array(prompts[group[at]]) for group in groups for at in (0, -1)]
                for group in groups:
                    own = [prompts[place] for place in group]
                    decoder = self._decoder(own, adapter, state, edges)
                    yield [members[place] for place in group], decoder

    def _by_state(
        self, rows: Sequence[tuple[Request, list[int]]]
    ) -> list[tuple[str | None, tuple[int, ...], list[int]]]:
        """The rows of each adapter and state. Those with no state worth keeping share `()`."""
        by_text = defaultdict(list)
        for row, (request, _) in enumerate(rows):
            by_text[request.adapter, _state_text(request) if self._share else None].append(row)
        groups: dict[tuple[str | None, tuple[int, ...]], list[int]] = defaultdict(list)
        for (adapter, text), members in by_text.items():
            request, prompt = rows[members[0]]
            is_alone = sum(other == adapter for other, _ in by_text) == 1
            length = 0
            if text is not None and (is_alone or len(prompt) > APART_FROM_TOKENS):
                messages = [*request.messages[:-1], {**request.messages[-1], "content": text}]
                (cut,) = self.chat.prompts([request.model_copy(update={"messages": messages})])
                length = max(common_length(cut, prompt) - SEAM_TOKENS, 0)
            is_kept = is_alone or length >= APART_FROM_TOKENS
            groups[adapter, tuple(prompt[:length]) if is_kept else ()] += members
        # A state then comes before those that continue it.
        return [(*key, groups[key]) for key in sorted(groups, key=lambda key: key[1])]

    def _decoder(
        self, prompts: list[list[int]], adapter: str | None, state: Row, others: Sequence[Row]
    ) -> Decoder:
        if not self._share:
            return SeparateDecoder(self._base, prompts)
        trunk = self.trunks.longest(adapter, prompts)
        decoder = SharedDecoder(self._base, prompts, trunk, others, stop=len(state) or None)
        self.trunks.keep(
            adapter, decoder.trunk, lasting=0 < len(decoder.trunk.tokens) <= len(state)
        )
        return decoder

    @contextmanager
    def _switched_to(self, adapter: str | None) -> Iterator[None]:
        if adapter is not None:
            if self._peft is None:
                raise KeyError(adapter)
            self._peft.set_adapter(adapter, inference_mode=True)
        with self._peft.disable_adapter() if self._peft and adapter is None else nullcontext():
            yield

    def _add_token(self, draft: Draft, token: int) -> None:
        if token in self._ends:
            draft.finished = True
            return
        draft.tokens.append(token)
        if stops := draft.request.stop:
            # Even at a byte a token, a stop string lies within this many.
            tail = self.chat.text(draft.tokens[-4 * max(map(len, stops)) :])
            draft.finished = any(stop in tail for stop in stops)

    def _sample(self, draft: Draft) -> Sample:
        if draft.request.tools:
            message = self.chat.tool_reply(draft.request, draft.prompt, draft.tokens)
        else:
            text = self.chat.text(draft.tokens)
            for stop in draft.request.stop:
                text = text.partition(stop)[0]
            message = {"role": "assistant", "content": text}
        usage = Usage(input=len(draft.prompt), output=len(draft.tokens) + draft.finished)
        return Sample(message=message, finished=draft.finished, usage=usage)

    def _too_long(self, prompt: list[int]) -> PromptTooLong:
        return PromptTooLong(
            f"The maximum context length is {self._context} tokens; the prompt has {len(prompt)}."
        )


def _token_bytes(model: torch.nn.Module) -> int:
    """Of the keys and values that one token leaves. At least 1."""
    names = "k_proj.weight", "v_proj.weight"
    weights = (weight for name, weight in model.named_parameters() if name.endswith(names))
    return max(sum(len(weight) * weight.itemsize for weight in weights), 1)


def _state_text(request: Request) -> str | None:
    if request.candidate_chars is None:
        return None
    text: str = request.messages[-1]["content"]
    return text[: len(text) - request.candidate_chars]

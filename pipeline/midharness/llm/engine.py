"""A base model and its adapters in this process, answering batches of requests."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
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
from midharness.prefix.layout import Trunk
from midharness.prefix.model import can_share_prefixes, share_prefixes
from midharness.prefix.tree import Row, split_by_budget

log = logging.getLogger(__name__)

# These bound the memory of one batch.
BATCH_TOKENS = 16_384
BATCH_ROWS = 128
SHORT_REPLY_TOKENS = 128
"""Replies this short get four times the rows, since each step has a cost whatever it holds."""
UNSHARED_TOKENS = 32_768


class LabelLogits(NamedTuple):
    """Of `A` and `B` as the first token of the reply."""

    a: float
    b: float
    prompt_tokens: int


class Engine:
    def __init__(
        self, model: str, adapters: Mapping[str, Path] | None = None, *, share: bool = True
    ) -> None:
        config = load_config(model)
        self.chat = Chat(model)
        self._base = load_base(model, **inference_options(config))
        if self._base.device.type == "cpu":
            keep_freed_memory()
        self._peft = attach_adapters(self._base, adapters) if adapters else None
        self._context = context_length(config) or 2**31
        self._ends = {self.chat.end_of_turn, self.chat.tokenizer.eos_token_id}
        self._share = share and can_share_prefixes(config)
        self._trunks: dict[str | None, Trunk] = {}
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
            for row, (a, b) in zip(group, decoder.logits(self.chat.labels), strict=True):
                found[fitting[row]] = LabelLogits(float(a), float(b), len(prompts[fitting[row]]))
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
        is_short = all(request.max_tokens <= SHORT_REPLY_TOKENS for request, _ in rows)
        most_rows = 4 * BATCH_ROWS if continued and is_short else BATCH_ROWS

        def allows(count: int, own_tokens: int) -> bool:
            # To go on, each row needs a copy of the keys that not all of them share.
            fits = not continued or count * own_tokens <= UNSHARED_TOKENS
            return self._share and count <= most_rows and fits

        by_adapter = defaultdict(list)
        for row, (request, _) in enumerate(rows):
            by_adapter[request.adapter].append(row)
        for adapter, members in by_adapter.items():
            with self._switched_to(adapter), torch.inference_mode():
                prompts = [rows[row][1] for row in members]
                groups = split_by_budget(prompts, BATCH_TOKENS, allows)
                # Groups are sorted, so their outermost rows are the first to part from a stem.
                edges = [np.array(prompts[group[at]]) for group in groups for at in (0, -1)]
                for group in groups:
                    decoder = self._decoder([prompts[place] for place in group], adapter, edges)
                    yield [members[place] for place in group], decoder

    def _decoder(
        self, prompts: list[list[int]], adapter: str | None, others: Sequence[Row]
    ) -> Decoder:
        if not self._share:
            return SeparateDecoder(self._base, prompts)
        # A tournament's later batches continue from the state that its first one ran.
        decoder = SharedDecoder(self._base, prompts, self._trunks.pop(adapter, None), others)
        self._trunks[adapter] = decoder.trunk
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

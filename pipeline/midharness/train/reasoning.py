"""The reasoning variant's accuracy, from verdicts that the model writes itself.

The loss cannot give it: by the winner's token, the teacher's scores are already in the context.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from midharness.core.ids import seeded
from midharness.core.records import Winner
from midharness.judging.verdicts import InvalidReply, parse_verdict
from midharness.llm.engine import BATCH_TOKENS, UNSHARED_TOKENS
from midharness.llm.model import verifier_request
from midharness.llm.sampling import Draft, complete
from midharness.prefix.decoding import SeparateDecoder, SharedDecoder
from midharness.prefix.tree import split_by_budget
from midharness.train.examples import Example
from midharness.train.trainer import VerifierTrainer

WRITING_STEPS = 50
"""Writing takes as long as a few steps, so it is done on one step's rows in this many."""


class ReasoningTrainer(VerifierTrainer):
    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        # Under ZeRO-3, processes cannot write replies of different lengths.
        if (self.state.global_step + 1) % WRITING_STEPS == 0 and not is_deepspeed_zero3_enabled():
            rows = [row for one in inputs["passes"] for row in one.rows]
            self.model.eval()
            with torch.no_grad(), self.accelerator.autocast():
                self._recent.update(rows=len(rows), right=sum(self._agreements(rows)))
        return super().training_step(model, inputs, num_items_in_batch)

    def _agreements(self, rows: Sequence[Example]) -> Iterator[bool]:
        """Whether each written verdict names the teacher's winner. An invalid one does not."""
        if not rows:
            return
        collator, base = self._batches.collator, self.model.get_base_model()
        prompts = [row.tokens[: row.answer_start].tolist() for row in rows]
        limit = 2 * max(len(row.tokens) - row.answer_start for row in rows)
        drafts = [Draft(verifier_request([]), prompt, limit, seeded(0)) for prompt in prompts]

        def add_token(draft: Draft, token: int) -> None:
            draft.finished = token == collator.pad_token
            draft.tokens.append(token)

        def allows(count: int, own_tokens: int) -> bool:
            return collator.share and count * own_tokens <= UNSHARED_TOKENS

        decoder = SharedDecoder if collator.share else SeparateDecoder
        for group in split_by_budget(prompts, BATCH_TOKENS, allows):
            started = decoder(base, [prompts[place] for place in group])
            complete([drafts[place] for place in group], started, add_token)
        for row, draft in zip(rows, drafts, strict=True):
            written = self._winner(draft.tokens)
            yield written is not None and written == self._winner(row.tokens[row.answer_start :])

    def _winner(self, answer: Any) -> Winner | None:
        tokenizer: Any = self.processing_class
        try:
            return parse_verdict(tokenizer.decode(answer)).winner
        except InvalidReply:
            return None

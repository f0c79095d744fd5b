"""From a batch of examples to the model's inputs, in as many passes as memory calls for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from midharness.prefix.layout import Kernels, TreeLayout
from midharness.prefix.tree import build_tree, split_by_budget
from midharness.train.examples import Example, ScoredPair

IGNORED = -100


@dataclass(frozen=True)
class Pass:
    inputs: dict[str, Any]
    firsts: Tensor
    """Where the answers' first tokens lie among the model's outputs, flattened."""
    rows: Sequence[Example]

    @property
    def row_tokens(self) -> int:
        return sum(len(row.tokens) for row in self.rows)

    @property
    def computed_tokens(self) -> int:
        return int(self.inputs["input_ids"].numel())


@dataclass(frozen=True)
class Collator:
    share: bool
    budget: int
    pad_token: int
    kernels: Kernels | None = None
    scored_tokens: Sequence[int] = ()
    """A scorer's two labels, whose log-probabilities its loss reads."""

    def __call__(self, examples: Sequence[Example | ScoredPair]) -> list[Pass]:
        if not examples:
            return [self.idle()]
        if self.share:
            groups = split_by_budget([example.tokens for example in examples], self.budget)
            return [self._pass([examples[row] for row in group]) for group in groups]
        passes, waiting = [], sorted(examples, key=lambda example: -len(example.tokens))
        while waiting:
            count = max(self.budget // (len(waiting[0].tokens) * len(waiting[0].rows)), 1)
            passes.append(self._pass(waiting[:count]))
            waiting = waiting[count:]
        return passes

    def idle(self) -> Pass:
        """Adds nothing to the gradient, but takes part in the other processes' collectives."""
        real = self._pass([Example(np.full(2, self.pad_token), answer_start=1)])
        real.inputs["labels"].fill_(IGNORED)
        return Pass(real.inputs, real.firsts[:0], rows=())

    def _pass(self, examples: Sequence[Example | ScoredPair]) -> Pass:
        rows = [row for example in examples for row in example.rows]
        made = _shared(rows, self.kernels) if self.share else self._padded(rows)
        if self.scored_tokens:
            labels = made.inputs["labels"]
            made.inputs["score_ids"] = torch.tensor(self.scored_tokens).repeat(*labels.shape, 1)
            judged = [example.judged for example in examples if isinstance(example, ScoredPair)]
            made.inputs["judged"] = torch.tensor(judged).view(-1, 3)
        return made

    def _padded(self, examples: Sequence[Example]) -> Pass:
        rows = [
            {
                "input_ids": e.tokens.tolist(),
                "labels": [IGNORED] * e.answer_start + e.tokens[e.answer_start :].tolist(),
            }
            for e in examples
        ]
        inputs = DataCollatorForLanguageModeling(self.pad_token)(rows)
        outputs_per_row = inputs["input_ids"].shape[1] - 1
        firsts = [row * outputs_per_row + e.answer_start - 1 for row, e in enumerate(examples)]
        return Pass(inputs, torch.tensor(firsts), examples)


def _shared(examples: Sequence[Example], kernels: Kernels | None) -> Pass:
    tree = build_tree([example.tokens[:-1] for example in examples])
    # The state before each answer token predicts it. A shared token may be picked several times.
    picks = [path[e.answer_start - 1 :] for path, e in zip(tree.paths, examples, strict=True)]
    labels = torch.from_numpy(np.concatenate([e.tokens[e.answer_start :] for e in examples]))[None]
    firsts = np.cumsum([0, *map(len, picks[:-1])])
    return Pass(
        {
            **TreeLayout(tree, np.concatenate(picks), kernels=kernels).inputs(),
            "labels": labels,
            "shift_labels": labels,
        },
        torch.from_numpy(firsts),
        examples,
    )

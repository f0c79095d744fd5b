"""Drawing tokens. Each draft has its own random stream, whatever else is in its batch."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from midharness.llm.model import Request
from midharness.prefix.decoding import Decoder


@dataclass
class Draft:
    """One reply, as it grows."""

    request: Request
    prompt: list[int]
    limit: int
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    finished: bool = False


def complete(
    drafts: Sequence[Draft], decoder: Decoder, add_token: Callable[[Draft, int], None]
) -> None:
    """`decoder` holds the drafts' prompts. `add_token` extends a draft, or finishes it.

    Drafts of one prompt share a row of the decoder for as long as they agree.
    """
    firsts: dict[object, int] = {}
    rows: dict[int, list[Draft]] = defaultdict(list)
    for row, draft in enumerate(drafts):
        alike = tuple(draft.prompt), draft.request.temperature, draft.request.top_p
        rows[firsts.setdefault(alike, row)].append(draft)
    while True:
        logits = decoder.logits()
        going_on: dict[tuple[int, int], list[Draft]] = defaultdict(list)
        for row, members in rows.items():
            request, rngs = members[0].request, [draft.rng for draft in members]
            tokens = draw(logits[row], request.temperature, request.top_p, rngs)
            for draft, token in zip(members, tokens, strict=True):
                add_token(draft, token)
                if not draft.finished and len(draft.tokens) < draft.limit:
                    going_on[row, token].append(draft)
        if not going_on:
            return
        rows = dict(enumerate(going_on.values()))
        decoder.advance([row for row, _ in going_on], [token for _, token in going_on])


def draw(
    logits: Tensor, temperature: float, top_p: float, rngs: Sequence[random.Random]
) -> list[int]:
    """A token for each of `rngs`."""
    if temperature == 0:
        # On a CPU, numpy finds it ten times faster.
        best = logits.float().numpy().argmax() if logits.is_cpu else logits.argmax()
        return [int(best)] * len(rngs)
    chances = (logits.float() / temperature).softmax(-1)
    total = chances.cumsum(-1)
    return [_from_nucleus(chances, total, top_p, rng) for rng in rngs]


def _from_nucleus(chances: Tensor, total: Tensor, top_p: float, rng: random.Random) -> int:
    # Redrawing whatever falls outside the nucleus avoids sorting the vocabulary.
    while True:
        token = int(torch.searchsorted(total, total[-1] * rng.random()))
        chance = float(chances[token])
        if chance > 1 - top_p:  # The likelier tokens cannot add up to top_p.
            return token
        chances = torch.threshold(chances, chance, 0)
        if chance > 0 and chances.sum() < top_p:
            return token
        total = chances.cumsum(-1)

"""The scorer's loss. All else about its training is as for the other variants."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from midharness.recipe.train_settings import ScoreLoss
from midharness.train.trainer import Batches, VerifierTrainer


def pair_losses(logprobs: Tensor, judged: Tensor, settings: ScoreLoss) -> Tensor:
    """`logprobs` is [pairs, A and B, Yes and No]. `judged` holds each `ScoredPair.judged`."""
    scores = logprobs[..., 0] - logprobs[..., 1]
    share_a, teacher = judged[:, 0], judged[:, 1:]
    gap = teacher[:, 0] - teacher[:, 1]
    lead = scores[:, 0] - scores[:, 1] - settings.margin * gap
    weight = torch.where(share_a == 0.5, settings.ties, gap.abs() ** settings.gap_power)
    bradley_terry = binary_cross_entropy_with_logits(lead, share_a, reduction="none")
    absolute = binary_cross_entropy_with_logits(scores, teacher, reduction="none")
    # A server returns only its likeliest tokens, and a difference alone leaves both labels free.
    elsewhere = -logprobs.mean(-1)
    each = settings.absolute * absolute + settings.labels * elsewhere
    return weight * bradley_terry + each.mean(-1)


class ScoreTrainer(VerifierTrainer):
    def __init__(self, batches: Batches, loss: ScoreLoss, **options: Any) -> None:
        super().__init__(batches, **options)
        self._loss = loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        judged = inputs.pop("judged")
        # TRL's own head, which also serves under ZeRO-3 and for models that scale their logits.
        outputs = model(**inputs, fused_lm_head=True)
        logprobs = outputs.score_log_probs.flatten(0, 1)[self._pass.firsts].view(-1, 2, 2)
        leads = (logprobs[..., 0] - logprobs[..., 1]).detach() @ logprobs.new_tensor([1, -1])
        sides = judged[:, 0] - 0.5
        # In halves, since bfloat16 often makes two scores equal, which is half right.
        halves = 1 + (leads * sides).sign()[sides != 0]
        self._recent.update(rows=2 * len(halves), right=int(halves.nan_to_num().sum()))
        # Each pair has two labels. Processes average their gradients, and this is a sum.
        scale = 2 * self.accelerator.num_processes / num_items_in_batch.clamp(min=1)
        loss: Tensor = pair_losses(logprobs, judged, self._loss).sum() * scale
        return loss

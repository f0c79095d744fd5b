"""TRL's SFTTrainer, fed with our batches. The loss, optimizer and distribution are TRL's own."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.utils.data import DataLoader
from trl.trainer.sft_trainer import SFTTrainer

from midharness.core.errors import ModelError
from midharness.store.manifests import WEIGHTS
from midharness.train.batching import Schedule, share_of
from midharness.train.checkpoints import mark_complete
from midharness.train.examples import Examples
from midharness.train.passes import Collator, Pass


@dataclass
class Batches:
    """One process's batches. They follow from the seed and the epoch, so resuming is exact."""

    examples: Examples
    schedule: Schedule
    collator: Collator
    rank: int
    processes: int
    workers: int
    epoch: int = 0
    skipped: int = 0

    @property
    def dataset(self) -> Any:
        return self.examples.rows

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.schedule) / self.processes) - self.skipped

    def __iter__(self) -> Iterator[dict[str, list[Pass]]]:
        batches = share_of(self.schedule.epoch(self.epoch), self.rank, self.processes)
        examples: Any = self.examples
        collator: Any = self.collator
        loader = DataLoader(
            examples,
            sampler=[self.examples.rows[batch].tolist() for batch in batches[self.skipped :]],
            batch_size=None,
            collate_fn=collator,
            num_workers=self.workers,
            # Its own generator leaves the global one, which dropout uses, untouched.
            generator=torch.Generator(),
        )
        return ({"passes": passes} for passes in loader)


class VerifierTrainer(SFTTrainer):
    model: Any
    _pass: Pass
    """The one being run."""

    def __init__(self, batches: Batches, **options: Any) -> None:
        super().__init__(train_dataset=batches.examples.dataset, **options)
        self._batches = batches
        self.totals: Counter[str] = Counter()
        self._recent: Counter[str] = Counter()
        self._logged_at = time.monotonic()
        # It stays on the device, and is read only when the adapter is saved.
        self._loss_was_finite = torch.ones((), dtype=torch.bool, device=self.args.device)

    def get_train_dataloader(self) -> Any:
        return self._batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return replace(dataloader, skipped=num_batches)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: torch.device) -> Any:
        # The loss is divided by the labels of the whole step, over all passes and processes.
        inputs = [one.inputs for batch in batch_samples for one in batch["passes"]]
        return super()._get_num_items_in_batch(inputs, device)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        passes: list[Pass] = inputs["passes"]
        most = int(self._gathered([len(passes)]).max())
        passes += [self._batches.collator.idle() for _ in range(most - len(passes))]
        ends_step, loss = self.accelerator.sync_gradients, torch.zeros((), device=self.args.device)
        while passes:
            self._pass = one = passes.pop(0)
            # DeepSpeed takes its optimizer step in any backward pass that synchronises.
            self.accelerator.sync_gradients = ends_step and not passes
            loss += super().training_step(model, one.inputs, num_items_in_batch)  # type: ignore[no-untyped-call]
            self._recent.update(
                row_tokens=one.row_tokens,
                computed_tokens=one.computed_tokens if one.row_tokens else 0,
            )
        del self._pass  # Its attention masks are freed with it.
        self._loss_was_finite &= loss.isfinite()
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise self._diverged("loss")
        recent, now = self._recent_of_all(), time.monotonic()
        if recent["rows"]:
            logs["winner_accuracy"] = recent["right"] / recent["rows"]
        if recent["row_tokens"]:
            logs["row_tokens_per_second"] = recent["row_tokens"] / (now - self._logged_at)
        self.totals.update(recent)
        self._recent, self._logged_at = Counter(), now
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Every checkpoint begins here, as does the final adapter. All processes fail together."""
        if not self._gathered([int(self._loss_was_finite)]).all():
            raise self._diverged("loss")
        super().save_model(output_dir, _internal_call)
        # The file, since under ZeRO-3 no process holds the whole weights.
        path = Path(str(output_dir or self.args.output_dir)) / WEIGHTS
        weights = load_file(path).values() if self.is_world_process_zero() else ()
        if not self._gathered([int(all(weight.isfinite().all() for weight in weights))]).all():
            raise self._diverged("adapter")

    def _diverged(self, what: str) -> ModelError:
        return ModelError(
            f"By step {self.state.global_step} the {what} was no longer finite, so training has "
            "diverged, and no adapter was stored. Lower train.trainer.learning_rate."
        )

    def _recent_of_all(self) -> Counter[str]:
        names = "rows", "right", "row_tokens", "computed_tokens"
        sums = self._gathered([self._recent[name] for name in names]).sum(0).tolist()
        return Counter(dict(zip(names, sums, strict=True)))

    def _gathered(self, numbers: list[int]) -> Tensor:
        """[processes, numbers]."""
        result: Tensor = self.accelerator.gather(torch.tensor([numbers], device=self.args.device))
        return result

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super()._save_checkpoint(model, trial)  # type: ignore[no-untyped-call]
        totals = self.totals + self._recent_of_all()
        self.accelerator.wait_for_everyone()
        if self.is_world_process_zero():
            mark_complete(Path(str(self.args.output_dir)), self.state.global_step, totals)

    def _send_telemetry(self) -> None:
        """Nothing is uploaded unless asked for."""


class DecisionTrainer(VerifierTrainer):
    """One token decides, at `place` in each answer. Its accuracy comes with the loss."""

    def __init__(self, batches: Batches, place: int = 0, weight: float = 1, **options: Any) -> None:
        super().__init__(batches, **options)
        self._place, self._weight = place, weight
        self.model.register_forward_hook(self._weigh_winners)

    def _weigh_winners(self, _module: object, _inputs: object, output: Any) -> None:
        winners = self._pass.firsts + self._place
        right = output.is_top1.flatten()[winners]
        self._recent.update(rows=len(right), right=int(right.sum()))
        if self._weight != 1:
            weights = output.log_probs.new_ones(output.log_probs.shape)
            weights.view(-1)[winners] = self._weight
            # On the gradient, so that TRL's loss stays its own, whatever its type.
            output.log_probs.register_hook(weights.mul)

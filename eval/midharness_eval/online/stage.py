"""eval online: Pass@1 and cost of each setting, on tasks that no verifier was trained on."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.environments.embedded.tasks import family_of
from midharness.environments.interface import Environment, Player
from midharness.environments.table import environment_for
from midharness.environments.trained import trained_task_ids
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.gold_settings import Gold
from midharness.recipe.recipe import Recipe
from midharness.recipe.specs import TaskSet
from midharness.recipe.templates import load_prompt_format
from midharness.store.files import file_hash, read_json, read_jsonl, write_json, write_jsonl
from midharness.store.manifests import MANIFEST
from midharness.store.stage import Counts, Stage, StageResult, saved_record
from midharness.trajectories.endings import Ending
from midharness.verifier.identity import adapter_of
from midharness_eval.online import cost, scoring
from midharness_eval.online.scaling import Experiment
from midharness_eval.online.whole_runs import RunReading
from midharness_eval.results import OnlineResult, Summary

BASE = OnlineSetting.named("base")
_AFTER_SUMMARIES = {"scoring", "base", "prices", "tasks.runs", "tasks.tasks"}
"""The settings of a stage that shape no summary."""


def evaluate_online(recipe: Recipe) -> list[StageResult]:
    evaluations = OnlineEvaluation.all_of(recipe)
    return [each.run(setting) for each in evaluations for setting in each.settings]


@dataclass(frozen=True)
class OnlineEvaluation:
    """The settings that meet on one set of tasks."""

    recipe: Recipe
    tasks: TaskSet
    is_unseen: bool
    """Whether its families must be new to the adapters."""

    @classmethod
    def all_of(cls, recipe: Recipe) -> list[Self]:
        return [cls(recipe, tasks, n > 0) for n, tasks in enumerate(recipe.tasks_to_evaluate())]

    @property
    def ending(self) -> str:
        """Of its stages' names."""
        return ", unseen families" if self.is_unseen else ""

    @cached_property
    def environment(self) -> Environment:
        return environment_for(self.tasks)

    @cached_property
    def settings(self) -> list[OnlineSetting]:
        """`base` is first, since the others are compared with it."""
        recipe = self.recipe
        default = ["base", *(f"distilled-{variant}" for variant in recipe.train.variants)]
        names = sorted(dict.fromkeys(recipe.eval.settings or default), key=lambda n: n != "base")
        settings = list(map(OnlineSetting.named, names))
        for setting in settings:
            self.environment.require_chooser(setting.chooser)
        return settings

    def player(self, setting: OnlineSetting) -> Player:
        recipe = self.recipe
        generator = recipe.generator_spec().of_width(setting.width or recipe.generator.n)
        verifier = recipe.verifier_spec(**setting.verifier) if setting.verifier else None
        if verifier and (chars := recipe.eval.history_limit):
            verifier = verifier.with_history(chars)
        rollouts = (recipe.gold or Gold()).rollouts
        return Player(replace(generator, data=self.tasks.data), setting.chooser, verifier, rollouts)

    def stage(self, setting: OnlineSetting) -> Stage:
        recipe, player, base = self.recipe, self.player(setting), self._base_runs(setting)
        files = self.tasks.data.online(setting.name)
        settings = {
            **player.identity(),
            "tasks": self._task_settings,
            "base": base and file_hash(base),
            "prices": list(cost.Prices.of(player, recipe.eval.price)),
            "scoring": scoring.VERSION,
        }
        outputs = [files.runs, files.tournaments, files.result]
        if setting.best_of or setting.refine_rounds:
            settings["eval"] = recipe.eval.model_dump(include={"run_chars", "run_reply_tokens"})
            settings["templates"] = load_prompt_format(recipe.prompt).templates
            outputs.append(files.between_runs)
        inputs = {}
        if (verifier := player.verifier) and verifier.has_adapter and verifier.settings.check:
            inputs[verifier.export / MANIFEST] = "`midharness export`"
        record = self.tasks.data.stage_record(f"online-{setting.name}")
        saved, defaults = saved_record(record), {}
        if saved and "scoring" not in saved.settings and self._still_holds(setting, base):
            defaults["scoring"] = scoring.VERSION
        name = f"eval online {setting.name}"
        return Stage(name, record, settings, inputs, outputs, defaults=defaults)

    def run(self, setting: OnlineSetting) -> StageResult:
        if setting == self.settings[0]:
            # A setting that cannot run is named now, not after hours of the others.
            for each in self.settings:
                self.stage(each).require_inputs()
                self._protect_trials(each)
        result = self.stage(setting).run(partial(self._run, setting))
        return replace(result, name=result.name + self.ending)

    @cached_property
    def _task_settings(self) -> dict[str, object]:
        """Which tasks are run, where and how often. Not to be read before the export."""
        recipe, trained = self.recipe, trained_task_ids(self.recipe.checkpoints)
        unseen = self.tasks.families or () if self.is_unseen else ()
        if seen := sorted(set(map(family_of, trained)).intersection(unseen)):
            raise RecipeError(
                f"The adapters were trained on {', '.join(seen)}, so those are not unseen. Take "
                "them out of eval.unseen_families, or train again with `midharness run`."
            )
        return {
            **recipe.eval.model_dump(include={"tasks", "runs", "reuse_samples"}),
            **({"tasks": self.tasks.count} if self.is_unseen else {}),
            "trained_on": digest(sorted(trained)),
            "collected": file_hash(recipe.corpus_source.runs),
            **self.environment.selection(),
        }

    def _base_runs(self, setting: OnlineSetting) -> Path | None:
        if setting == BASE or replace(self.stage(BASE), ignored=["scoring"]).why_stale():
            return None
        return self.tasks.data.online(BASE.name).runs

    def _protect_trials(self, setting: OnlineSetting) -> None:
        """Those made before the benchmark had a history limit are not replaced unasked."""
        own, stage = self.recipe.eval, self.stage(setting)
        saved = stage.saved() if own.history_limit and not own.history_chars else None
        if saved is None or "scoring" in saved.settings:
            return
        if "prompt.history_chars" in stage.changed_settings(saved):
            raise RecipeError(
                f"The stored trials of {setting.name} were made without the paper's history limit "
                f"for {own.benchmark}. To keep them, set eval.history_chars to "
                f"{saved.settings['prompt']['history_chars']}. To run them all again as the paper "
                f"does, set it to {own.history_limit}."
            )

    def _still_holds(self, setting: OnlineSetting, base_runs: Path | None) -> bool:
        """Whether a result of the first rules is also today's."""
        files, verifier = self.tasks.data.online(setting.name), setting.verifier or {}
        drew_twice = self.tasks.harbor and verifier.get("mechanism") == "adaptive"
        if drew_twice or not (files.runs.exists() and files.result.exists()):
            return False
        result = read_json(files.result, OnlineResult)
        return scoring.still_holds(result, _endings(files.runs), _endings(base_runs))

    def _stored_summaries(self, setting: OnlineSetting) -> dict[str, Summary]:
        stage, path = self.stage(setting), self.tasks.data.online(setting.name).between_runs
        saved = stage.saved() if setting.refine_rounds and path.exists() else None
        if saved is None or not _AFTER_SUMMARIES.issuperset(stage.changed_settings(saved)):
            return {}
        return {summary.run_id: summary for summary in read_jsonl(path, Summary)}

    def _run(self, setting: OnlineSetting) -> Counts:
        recipe, player, base_runs = self.recipe, self.player(setting), self._base_runs(setting)
        whole = {"history_chars": recipe.eval.run_chars}
        prompt_format = load_prompt_format(recipe.prompt).model_copy(update=whole)
        summaries = self._stored_summaries(setting)
        reading = RunReading(prompt_format, recipe.eval.run_reply_tokens, recipe.seed, summaries)
        prices = cost.Prices.of(player, recipe.eval.price)
        experiment = Experiment(self.environment, player, reading, prices)
        experiment.run(setting, recipe.eval.runs)

        attempts = [attempt for attempt, _ in experiment.scored]
        endings = [Ending.of(attempt.run) for attempt in attempts]
        base = _endings(base_runs)
        scores = scoring.scores(endings)
        result = OnlineResult(
            setting=setting.name,
            conditions=digest(recipe.generator_spec().identity(), self._task_settings),
            adapter_sha256=adapter_of(player.verifier) if player.verifier else None,
            scores=scores.model_copy(update={"pass_at_k": None}) if setting.best_of else scores,
            difference=scoring.difference(endings, base),
            breakdowns=scoring.breakdowns(endings, base, experiment.labels),
            cost=cost.mean_cost([spend for _, spend in experiment.scored]),
            counts=experiment.counts,
        )
        files = self.tasks.data.online(setting.name)
        write_jsonl(files.runs, (attempt.run for attempt in attempts))
        write_jsonl(files.tournaments, (s for attempt in attempts for s in attempt.tournaments))
        if experiment.between_runs:
            write_jsonl(files.between_runs, experiment.between_runs)
        write_json(files.result, result)
        return _headline(result)


def _endings(runs: Path | None) -> list[Ending]:
    return list(map(Ending.of, read_jsonl(runs, Run))) if runs else []


def _headline(result: OnlineResult) -> Counts:
    counts = {"pass_at_1": result.scores.pass_at_1.mean}
    if gain := result.difference:
        points = {"points_over_base": gain.mean, "interval_from": gain.low, "to": gain.high}
        counts |= {name: 100 * value for name, value in points.items() if value is not None}
    return {
        **counts,
        "runs": result.scores.runs,
        "crashed_runs": result.scores.crashed_runs,
        "runs_without_reward": result.scores.runs_without_reward,
        "trials_retried": result.counts.get("trials_retried", 0),
        "fallbacks": result.counts.get("fallbacks", 0),
        "calls_without_usage": result.cost.calls_without_usage,
    }

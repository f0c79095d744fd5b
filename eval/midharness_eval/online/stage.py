"""eval online: Pass@1 and cost of each setting, on tasks that no verifier was trained on."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from midharness.core.errors import RecipeError
from midharness.core.ids import digest
from midharness.core.records import Run
from midharness.environments.embedded.drawing import collected_families, draw_tasks
from midharness.environments.embedded.families import TASKS_VERSION
from midharness.environments.embedded.tasks import Task, family_of
from midharness.environments.interface import Arena
from midharness.llm.sources import source_number
from midharness.recipe.eval_settings import BENCHMARKS, OnlineSetting
from midharness.recipe.gold_settings import Gold
from midharness.recipe.harbor_settings import Harbor
from midharness.recipe.recipe import Collect, Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.store.files import file_hash, read_jsonl, write_json, write_jsonl
from midharness.store.folders import round_folder
from midharness.store.manifests import MANIFEST, adapter_hash
from midharness.store.stage import Counts, Stage, StageResult
from midharness.verifier.identity import verifier_identity, with_verifier
from midharness_eval.online import cost, scoring
from midharness_eval.online.scaling import Experiment
from midharness_eval.online.scoring import Ending
from midharness_eval.results import OnlineResult
from midharness_eval.trained import TrainedTasks, collected_texts, trained_task_ids

BASE = OnlineSetting.named("base")


def evaluate_online(recipe: Recipe) -> list[StageResult]:
    evaluations = OnlineEvaluation.all_of(recipe)
    return [each.run(setting) for each in evaluations for setting in each.settings]


def on_unseen_families(recipe: Recipe) -> Recipe | None:
    """The recipe whose tasks are of the families that this one never collects."""
    settings = recipe.eval
    if not settings.unseen_families or settings.uses_harbor:
        return None
    size = {"tasks": settings.unseen_tasks or settings.tasks, "unseen_families": ()}
    changes = {
        "data_dir": round_folder(recipe.data.shared / "unseen-families", recipe.round),
        "corpus_from": recipe.corpus_source.root,
        "collect": Collect(families=settings.unseen_families),
        "eval": settings.model_copy(update=size),
    }
    return recipe.model_copy(update=changes)


@dataclass(frozen=True)
class OnlineEvaluation:
    """The settings that meet on one set of tasks."""

    recipe: Recipe
    is_unseen: bool = False
    """Whether its families must be new to the adapters."""

    @property
    def ending(self) -> str:
        """Of its stages' names."""
        return ", unseen families" if self.is_unseen else ""

    @classmethod
    def all_of(cls, recipe: Recipe) -> list[Self]:
        unseen = on_unseen_families(recipe)
        return [cls(recipe), *([cls(unseen, is_unseen=True)] if unseen else [])]

    @cached_property
    def settings(self) -> list[OnlineSetting]:
        """`base` is first, since the others are compared with it."""
        recipe = self.recipe
        default = ["base", *(f"distilled-{variant}" for variant in recipe.train.variants)]
        names = sorted(dict.fromkeys(recipe.eval.settings or default), key=lambda n: n != "base")
        settings = list(map(OnlineSetting.named, names))
        for setting in settings:
            if setting.chooser in ("majority", "oracle") and recipe.eval.uses_harbor:
                raise RecipeError(
                    f"{setting.name} runs on the bundled tasks only, since the proxy neither votes "
                    "nor tries commands out. Remove it from eval.settings."
                )
        return settings

    def stage(self, setting: OnlineSetting) -> Stage:
        return _stage(self.recipe, setting, self._tasks, self._base_runs(setting))

    def run(self, setting: OnlineSetting) -> StageResult:
        if setting == self.settings[0]:
            # A setting that cannot run is named now, not after hours of the others.
            for each in self.settings:
                _stage(self.recipe, each, self._tasks).require_inputs()
        conditions, base = digest(self.recipe.generation(), self._tasks), self._base_runs(setting)
        stage = _stage(self.recipe, setting, self._tasks, base)
        result = stage.run(partial(_run, self.recipe, setting, conditions, base))
        return replace(result, name=result.name + self.ending)

    @cached_property
    def _tasks(self) -> dict[str, object]:
        """Not to be read before the adapters are exported."""
        recipe = self.recipe
        trained = set(map(family_of, trained_task_ids(recipe))) if self.is_unseen else set()
        if seen := sorted(trained.intersection(collected_families(recipe))):
            raise RecipeError(
                f"The adapters were trained on {', '.join(seen)}, so those are not unseen. Take "
                "them out of eval.unseen_families, or train again with `midharness run`."
            )
        return _task_settings(recipe)

    def _base_runs(self, setting: OnlineSetting) -> Path | None:
        has_base = setting != BASE and _stage(self.recipe, BASE, self._tasks).why_stale() is None
        return self.recipe.data.online(BASE.name).runs if has_base else None


def _stage(
    recipe: Recipe, setting: OnlineSetting, tasks: dict[str, object], base: Path | None = None
) -> Stage:
    recipe, files = recipe_for(recipe, setting), recipe.data.online(setting.name)
    settings = {
        **_identity(recipe, setting),
        "tasks": tasks,
        "base": base and file_hash(base),
        "prices": [cost.generator_price(recipe), setting.verifier and cost.verifier_price(recipe)],
    }
    outputs = [files.runs, files.tournaments, files.result]
    if setting.best_of or setting.refine_rounds:
        settings["eval"] = recipe.eval.model_dump(include={"run_chars", "run_reply_tokens"})
        settings["templates"] = load_prompt_format(recipe.prompt).templates
        outputs.append(files.between_runs)
    inputs = {}
    if setting.verifier and recipe.verifier.kind == "distilled" and recipe.verifier.check:
        inputs[recipe.checkpoints.export(recipe.verifier.variant) / MANIFEST] = (
            "`midharness export`"
        )
    record = recipe.data.stage_record(f"online-{setting.name}")
    return Stage(f"eval online {setting.name}", record, settings, inputs, outputs)


def recipe_for(recipe: Recipe, setting: OnlineSetting) -> Recipe:
    generator = recipe.generator.model_copy(update={"n": setting.width or recipe.generator.n})
    recipe = recipe.model_copy(update={"generator": generator})
    return with_verifier(recipe, setting.verifier) if setting.verifier else recipe


def _identity(recipe: Recipe, setting: OnlineSetting) -> dict[str, object]:
    """Whatever shapes one attempt at a task."""
    verifier = verifier_identity(recipe) if setting.verifier else {}
    if setting.chooser == "oracle":
        verifier = {"rollouts": (recipe.gold or Gold()).rollouts}
    source = {"generator_source": number} if (number := source_number(recipe)) else {}
    return {**recipe.generation(), **source, "chooser": setting.chooser, **verifier}


def _task_settings(recipe: Recipe) -> dict[str, object]:
    """Whatever decides which tasks are run, where and how often."""
    settings = {
        **recipe.eval.model_dump(include={"tasks", "runs", "reuse_samples"}),
        "trained_on": digest(sorted(trained_task_ids(recipe))),
        "collected": file_hash(recipe.corpus_source.runs),
    }
    if recipe.eval.uses_harbor:
        harbor, _ = harbor_tasks(recipe)
        return {**settings, **harbor.choice(), **harbor.conduct()}
    drawn = [task.task_id for task in _bundled_tasks(recipe)]
    return {**settings, "drawn": digest(drawn), "version": TASKS_VERSION}


def _bundled_tasks(recipe: Recipe) -> list[Task]:
    seen = {text for _, text in collected_texts(recipe)} | TrainedTasks.of(recipe).texts
    return draw_tasks(recipe.eval.tasks, recipe.seed, collected_families(recipe), "evaluate", seen)


def harbor_tasks(recipe: Recipe) -> tuple[Harbor, int]:
    """The agent and machine of `collect.harbor`, unless `eval.harbor` names others."""
    collecting = (recipe.collect and recipe.collect.harbor) or Harbor()
    keys = collecting.model_dump(exclude={*collecting.choice(), "verify"})
    own = recipe.eval.harbor.model_dump(exclude_unset=True) if recipe.eval.harbor else {}
    if recipe.eval.benchmark is None:
        return Harbor.model_validate(keys | own), recipe.eval.tasks
    benchmark = BENCHMARKS[recipe.eval.benchmark]
    preset = benchmark.choice.get("exclude", ())
    excluded = {*preset, *own.get("exclude", ())}
    choice = {**benchmark.choice, "exclude": sorted(excluded)}
    left = benchmark.tasks - len(excluded) + len(preset)
    return Harbor.model_validate(keys | own | choice), min(recipe.eval.tasks, left)


def _arena(recipe: Recipe, setting: OnlineSetting) -> Arena:
    # Both import the proxy's libraries, which a current stage is spared.
    from midharness.environments.embedded.attempts import EmbeddedArena
    from midharness.environments.harbor.attempts import HarborArena

    if recipe.eval.uses_harbor:
        return HarborArena(recipe, setting, _identity(recipe, setting), *harbor_tasks(recipe))
    return EmbeddedArena(recipe, setting, _identity(recipe, setting), _bundled_tasks(recipe))


def _run(recipe: Recipe, setting: OnlineSetting, conditions: str, base_runs: Path | None) -> Counts:
    recipe, files = recipe_for(recipe, setting), recipe.data.online(setting.name)
    experiment = Experiment(recipe, _arena(recipe, setting))
    experiment.run(setting)
    attempts = [attempt for attempt, _ in experiment.scored]
    endings = [Ending.of(attempt.run) for attempt in attempts]
    base = list(map(Ending.of, read_jsonl(base_runs, Run))) if base_runs else []
    scores = scoring.scores(endings)
    result = OnlineResult(
        setting=setting.name,
        conditions=conditions,
        adapter_sha256=adapter_hash(recipe.checkpoints, recipe.verifier.variant)
        if setting.is_distilled
        else None,
        scores=scores.model_copy(update={"pass_at_k": None}) if setting.best_of else scores,
        difference=scoring.difference(endings, base),
        breakdowns=scoring.breakdowns(endings, base, experiment.labels),
        cost=cost.mean_cost([spend for _, spend in experiment.scored]),
        counts=experiment.counts,
    )
    write_jsonl(files.runs, (attempt.run for attempt in attempts))
    write_jsonl(files.tournaments, (step for attempt in attempts for step in attempt.tournaments))
    if experiment.between_runs:
        write_jsonl(files.between_runs, experiment.between_runs)
    write_json(files.result, result)
    return _headline(result)


def _headline(result: OnlineResult) -> Counts:
    counts = {"pass_at_1": result.scores.pass_at_1.mean}
    if gain := result.difference:
        points = {"points_over_base": gain.mean, "interval_from": gain.low, "to": gain.high}
        counts |= {name: 100 * value for name, value in points.items() if value is not None}
    return {
        **counts,
        "runs": result.scores.runs,
        "crashed_runs": result.scores.crashed_runs,
        "fallbacks": result.counts.get("fallbacks", 0),
        "calls_without_usage": result.cost.calls_without_usage,
    }

"""balance: split by task, even out the labels, and write each variant's corpus (paper, B.3)."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from typing import get_args

from midharness.core.allocator import holding_many_records
from midharness.core.errors import DataError
from midharness.core.ids import digest
from midharness.core.processes import process_map
from midharness.core.progress import progress_bar
from midharness.core.records import Judgment, Pair, Split, State, Variant, Winner
from midharness.judging.implied_pairs import ImpliedPairs
from midharness.judging.pairing import PairedState
from midharness.judging.prompts import PromptFormat
from midharness.judging.variants.table import VARIANTS
from midharness.masking.masker import MASKING
from midharness.recipe.recipe import Recipe
from midharness.recipe.templates import load_prompt_format
from midharness.stages.corpus import corpus_writer
from midharness.stages.corpus_rows import Label, row_maker
from midharness.stages.dataset_card import write_card
from midharness.stages.pairs import MAKES_RUNS, paired_runs, rendering_workers
from midharness.stages.splitting import StoredSplit, extend_split, read_split
from midharness.store.files import read_jsonl, write_json
from midharness.store.folders import DataFolder
from midharness.store.labels import label_files, read_labels
from midharness.store.seen_keys import require_seen_keys
from midharness.store.stage import Counts, Stage, StageResult, saved_record

log = logging.getLogger(__name__)

CORPORA: list[tuple[Variant, Split]] = list(product(VARIANTS, get_args(Split)))


def balance(recipe: Recipe) -> StageResult:
    return balance_stage(recipe).run(lambda: _build(recipe, load_prompt_format(recipe.prompt)))


def balance_stage(recipe: Recipe) -> Stage:
    data, prompt_format = recipe.data, load_prompt_format(recipe.prompt)
    # An older folder lacks a newer variant's corpus, and is current until that variant is wanted.
    lacking = [v for v in recipe.train.variants if not data.corpus(v, "train").exists()]
    is_older = lacking and data.prompt_format.exists()
    return Stage(
        "balance",
        data.stage_record("balance"),
        settings={
            "seed": recipe.seed,
            "balance": recipe.balance,
            "prompt": prompt_format,
            "masking": MASKING,
        },
        inputs={
            data.runs: MAKES_RUNS,
            data.pairs: "`midharness pairs`",
            **label_files(data, recipe.balance.labels),
            **{last.data.split: "`midharness run`" for last in recipe.earlier_rounds[-1:]},
        },
        outputs=[data.split, data.prompt_format, *(data.corpus(*corpus) for corpus in CORPORA)],
        unfinished=f"the {lacking[0]} corpus is missing" if is_older else None,
        defaults={"balance.labels": "teacher"},
    )


def corpus_masking(data: DataFolder) -> int:
    """The version of masking that a folder's corpora were rendered with."""
    saved = saved_record(data.stage_record("balance"))
    return int(saved.settings.get("masking", 1)) if saved else 1


def balanced(judgments: Iterable[Judgment], seed: int) -> list[Judgment]:
    """Equally many A and B wins, and every tie."""
    # Ranking by hash keeps the sample the same in any order, and nearly so as more arrive.
    ranked = sorted(judgments, key=lambda judgment: digest(seed, judgment.pair_id))
    a_wins, b_wins, ties = ([j for j in ranked if j.winner == w] for w in get_args(Winner))
    per_side = min(len(a_wins), len(b_wins))
    return a_wins[:per_side] + b_wins[:per_side] + ties


@holding_many_records()
def _build(recipe: Recipe, prompt_format: PromptFormat) -> Counts:
    data = recipe.data
    require_seen_keys(data)
    task_of = {pair.pair_id: pair.task_id for pair in read_jsonl(data.pairs, Pair)}
    judgments, sources = read_labels(data, recipe.balance.labels)
    current = [judgment for judgment in judgments.values() if judgment.pair_id in task_of]
    clear = [j for j in current if abs(j.score_a - j.score_b) >= (recipe.balance.min_gap or 0)]
    # Tasks without a clear label are placed too, or the analysis tasks would be the easier ones.
    winners = {task_of[judgment.pair_id]: set[Winner]() for judgment in current}
    for judgment in clear:
        winners[task_of[judgment.pair_id]].add(judgment.winner)

    # The first round to place a task decides, so no later one trains on an analysis task.
    folders = [data, *(earlier.data for earlier in reversed(recipe.earlier_rounds))]
    stored = {task: side for f in folders for task, side in read_split(f.split).items()}
    split = extend_split(stored, winners, recipe.balance.analysis_share, recipe.seed)
    kept: set[str] = set()
    for side in get_args(Split):
        members = [j for j in clear if split[task_of[j.pair_id]] == side]
        _require_both_winners(recipe, side, Counter(j.winner for j in members))
        kept |= {j.pair_id for j in balanced(members, recipe.seed)}
    write_json(data.split, StoredSplit(split))

    sides = Counter(split[task] for task in winners)
    if sides["analysis"] < round(recipe.balance.analysis_share * len(winners)):
        log.warning("Fewer tasks are held out than analysis_share asks: %s fixes them.", data.split)
    implied = ImpliedPairs(judgments, task_of, recipe.balance.min_gap or 1)
    bare = sum(not judgment.reasoning for judgment in current)
    counts = {
        "judgments": len(current),
        **({"judgments_without_reasoning": bare} if bare else {}),
        **Counter(sorted(f"labels_from_{sources[p]}" for p in sources.keys() & task_of.keys())),
        "pairs_without_a_judgment": len(task_of) - len(current),
        "judgments_without_a_pair": len(judgments) - len(current),
        **({"below_min_gap": len(current) - len(clear)} if recipe.balance.min_gap else {}),
        "dropped_to_balance": len(clear) - len(kept),
        "ties": sum(judgments[pair].winner == "TIE" for pair in kept),
        "train_tasks": sides["train"],
        "analysis_tasks": sides["analysis"],
        **_write_corpora(
            recipe, prompt_format, {j.pair_id: j for j in clear}, kept, split, implied
        ),
    }
    write_json(data.prompt_format, prompt_format)
    write_card(recipe, counts, recipe.balance.labels)
    return counts


def _require_both_winners(recipe: Recipe, side: Split, wins: Counter[Winner]) -> None:
    if wins["A"] and wins["B"]:
        return
    files = " and ".join(map(str, label_files(recipe.data, recipe.balance.labels)))
    fix = (
        "Branch more states, or raise gold.rollouts so that fewer pairs tie."
        if recipe.balance.labels == "gold"
        else "Judge more tasks, or check the teacher for position bias."
    )
    if recipe.balance.min_gap:
        fix += " A lower balance.min_gap keeps more."
    problem = (
        f"The {side} tasks in {files} have {wins['A']} A wins and {wins['B']} B wins, so "
        f"balancing keeps no win. {fix}"
    )
    if side == "train" and not all(VARIANTS[v].scores_alone for v in recipe.train.variants):
        raise DataError(problem)
    log.warning(problem)


def _write_corpora(
    recipe: Recipe,
    prompt_format: PromptFormat,
    judged: Mapping[str, Judgment],
    kept: Set[str],
    split: Mapping[str, Split],
    implied: ImpliedPairs,
) -> Counts:
    """`kept` are the pairs that balancing left."""
    counts = Counter({f"{variant}_{side}_rows": 0 for variant, side in CORPORA})

    def labelled(run: list[PairedState]) -> Iterator[tuple[State, list[Label]]]:
        for paired in run:
            own = [
                (paired.commands(p), judged[p.pair_id]) for p in paired.pairs if p.pair_id in judged
            ]
            labels = [Label(pair, j, j.pair_id in kept) for pair, j in (*own, *implied.of(paired))]
            if more := len(labels) - len(own):
                counts["pairs_implied_by_scores"] += more
            bar.advance(len(own))
            if labels:
                yield paired.state, labels

    with ExitStack() as stack:
        writers = {
            (variant, side): stack.enter_context(
                corpus_writer(recipe.data.corpus(variant, side), VARIANTS[variant].columns)
            )
            for variant, side in CORPORA
        }
        bar = stack.enter_context(progress_bar("balance", len(judged)))
        runs = filter(None, (list(labelled(run)) for run in paired_runs(recipe.data)))
        made = process_map(partial(row_maker, prompt_format), runs, rendering_workers(recipe.data))
        for [(state, _), *_], (rows, seen) in stack.enter_context(closing(made)):
            counts.update(seen)
            side = split[state.task_id]
            for variant in VARIANTS:
                writers[variant, side].add(rows[variant])
                counts[f"{variant}_{side}_rows"] += len(rows[variant])
    return counts

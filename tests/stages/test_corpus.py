import json
import random
from collections import Counter

import datasets
import pyarrow.parquet as pq
import pytest

from midharness.core.errors import DataError
from midharness.core.records import Pair, Run, Step
from midharness.judging.verdicts import parse_verdict
from midharness.stages.balance import CORPORA, balance, balanced, corpus_masking
from midharness.stages.importing import import_runs
from midharness.stages.judge import judge
from midharness.stages.pairs import paired_runs, pairs
from midharness.stages.splitting import extend_split, read_split
from midharness.store.files import file_hash, read_jsonl, write_jsonl
from tests.support.corpora import judged, judgment, with_corpus
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import made_up_runs, paired, recipe_for


def one_state(*candidates, run_id="run"):
    steps = [Step(command="ls", observation="", candidates=candidates)]
    return Run(run_id=run_id, task_id="task", task="Do it.", steps=steps)


def stored_pairs(recipe):
    return list(read_jsonl(recipe.data.pairs, Pair))


def rows(recipe, variant, split):
    return pq.read_table(recipe.data.corpus(variant, split)).to_pylist()


@pytest.mark.parametrize(
    "settings, count, expected",
    [
        ({}, 2, 1),
        ({}, 3, 3),
        ({}, 8, 8),
        ({"scheme": "all"}, 8, 28),
        ({"both_orders": True}, 5, 10),
    ],
)
def test_each_candidate_is_in_equally_many_pairs(make_recipe, settings, count, expected):
    recipe = paired(make_recipe(pairs=settings), [one_state(*map(str, range(count)))])

    found = stored_pairs(recipe)

    assert len({pair.pair_id for pair in found}) == len(found) == expected
    places = Counter(place for pair in found for place in (pair.a, pair.b))
    assert places == dict.fromkeys(range(count), 2 * expected // count)


def test_invalid_and_repeated_candidates_and_pairs_are_counted(make_recipe):
    recipe = make_recipe()
    runs = [one_state(None, "a", "b", "a"), one_state("b", "a", run_id="twin")]
    write_jsonl(recipe.data.runs, [*runs, one_state("a", "a", run_id="no choice")])

    counts = pairs(recipe).counts

    assert [{pair.a, pair.b} for pair in stored_pairs(recipe)] == [{1, 2}]
    names = "invalid_candidates", "repeated_candidates", "repeated_pairs", "states_without_a_choice"
    assert [counts[name] for name in names] == [1, 2, 1, 1]


def test_all_pairs_include_the_ring_so_nothing_is_bought_again(make_recipe):
    runs = made_up_runs(tasks=3, candidates=8)

    ring = {pair.pair_id for pair in stored_pairs(paired(make_recipe(), runs))}
    every = {p.pair_id for p in stored_pairs(paired(make_recipe(pairs={"scheme": "all"}), runs))}

    assert ring < every


def test_the_executed_candidate_is_shown_as_a_half_the_time(make_recipe):
    found = stored_pairs(paired(make_recipe(), made_up_runs(tasks=400, candidates=2)))

    assert 170 < sum(pair.a == 0 for pair in found) < 230


def test_pairs_that_no_longer_match_the_runs_are_refused(make_recipe):
    recipe = paired(make_recipe(), [one_state("a", "b")])
    write_jsonl(recipe.data.runs, [one_state("b", "a")])

    with pytest.raises(DataError, match="midharness pairs"):
        list(paired_runs(recipe.data))


def test_balancing_evens_out_wins_and_keeps_ties():
    judgments = [judgment(f"p{n}", w) for n, w in enumerate(["A", "A", "A", "B", "TIE", "TIE"])]

    kept = balanced(judgments, seed=42)

    assert Counter(j.winner for j in kept) == {"A": 1, "B": 1, "TIE": 2}
    assert balanced(judgments[::-1], seed=42) == kept


def test_both_corpora_are_balanced_in_each_split_and_share_no_task(make_recipe):
    recipe = with_corpus(make_recipe(balance={"analysis_share": 0.5}), made_up_runs(30, 3))

    for split in "train", "analysis":
        reasoning, decision = (rows(recipe, v, split) for v in ("reasoning", "decision"))
        wins = Counter(row["winner"] for row in reasoning)
        assert wins["A"] == wins["B"] > 0 and wins["TIE"] > 0
        assert [row["pair_id"] for row in decision] == [
            row["pair_id"] for row in reasoning if row["winner"] != "TIE"
        ]
        assert all(row["completion"][0]["content"] == row["winner"] for row in decision)
        assert {read_split(recipe.data.split)[row["task_id"]] for row in reasoning} == {split}
    loaded = datasets.load_dataset(
        str(recipe.data.corpus_dir), "decision", cache_dir=str(recipe.checkpoint_dir)
    )
    assert loaded["analysis"].to_list() == decision


def test_the_corpus_does_not_depend_on_the_order_of_the_input(make_recipe, tmp_path):
    runs = made_up_runs(tasks=12, steps=2)
    first = with_corpus(make_recipe(), runs)
    second = judged(make_recipe(data_dir=tmp_path / "second"), runs[::-1])
    for path in second.data.judgments, second.data.pairs:
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))

    balance(second)

    for corpus in CORPORA:
        assert file_hash(first.data.corpus(*corpus)) == file_hash(second.data.corpus(*corpus))


def test_a_task_never_moves_when_more_arrive(make_recipe):
    runs = made_up_runs(tasks=40, steps=2)
    before = read_split(with_corpus(make_recipe(), runs[:3]).data.split)

    after = read_split(with_corpus(make_recipe(seed=7), runs[1:]).data.split)

    assert before.items() < after.items()
    assert len(after) == 40


@pytest.mark.parametrize("seed", range(100))
def test_with_two_or_more_tasks_neither_split_is_empty(seed):
    rng = random.Random(seed)
    labels = [{"A", "B"}, {"A"}, {"B", "TIE"}, {"TIE"}]
    winners = {f"t{n}": rng.choice(labels) for n in range(rng.randint(2, 6))}

    split = extend_split({}, winners, share=rng.choice([0, 0.08, 0.9]), seed=seed)

    assert split.keys() == winners.keys()
    assert set(split.values()) == {"train", "analysis"}


def test_the_papers_265_tasks_split_into_244_and_21(make_recipe):
    winners = {f"t{n}": {"A", "B"} for n in range(265)}

    split = extend_split({}, winners, make_recipe().balance.analysis_share, seed=42)

    assert Counter(split.values()) == {"train": 244, "analysis": 21}


def test_a_teacher_that_always_says_a_is_an_error(make_recipe):
    recipe = paired(make_recipe(), made_up_runs(tasks=3))
    write_jsonl(recipe.data.judgments, [judgment(p.pair_id, "A") for p in stored_pairs(recipe)])

    with pytest.raises(DataError, match="0 B wins"):
        balance(recipe)


def test_labels_and_scores_follow_their_candidates_in_either_order(tmp_path):
    def prefer_good(received):
        good_first = received.text.rindex("good") < received.text.rindex("poor")
        scores = {"A": 9, "B": 2} if good_first else {"A": 2, "B": 9}
        return json.dumps(
            {"reasoning": "r", "scores": scores, "winner": max(scores, key=scores.get)}
        )

    step = Step(command="ls", observation="\udc80", candidates=["good", "poor"])
    raw = [
        {
            "run_id": f"r{n}",
            "task_id": f"t{n}",
            "task": "x",
            "steps": [dict(step, observation="\udc80")] * 9,
        }
        for n in range(4)
    ]
    (tmp_path / "raw.jsonl").write_text("\n".join(map(json.dumps, raw)))
    with TeacherServer(prefer_good) as server:
        recipe = recipe_for(tmp_path / "data", server.url)
        import_runs(recipe, [tmp_path / "raw.jsonl"]), pairs(recipe), judge(recipe), balance(recipe)

    by_id = {pair.pair_id: pair for pair in stored_pairs(recipe)}
    corpus = rows(recipe, "reasoning", "train")
    assert {row["winner"] for row in corpus} == {"A", "B"}
    for row in corpus:
        verdict, pair = parse_verdict(row["completion"][0]["content"]), by_id[row["pair_id"]]
        assert {pair.a: verdict.score_a, pair.b: verdict.score_b} == {0: 9, 1: 2}
        assert f"# Candidate {row['winner']}\n```\ngood" in row["prompt"][1]["content"]
    # What the teacher saw is what is trained on, and a lone surrogate is U+FFFD in both.
    asked = {received.text for received in server.requests}
    shown = {"".join(message["content"] for message in row["prompt"]) for row in corpus}
    assert shown <= asked and any("\ufffd" in text for text in shown)


def test_min_gap_leaves_out_close_judgments_but_no_task(make_recipe):
    recipe = judged(make_recipe(balance={"min_gap": 2}), made_up_runs(tasks=6, steps=4))
    found = stored_pairs(recipe)
    close = {pair.pair_id for pair in found if pair.task_id == "task0" or pair.step == 0}
    labels = [judgment(pair.pair_id, "AB"[place % 2]) for place, pair in enumerate(found)]
    narrow = {"winner": "A", "score_a": 2, "score_b": 1}
    write_jsonl(
        recipe.data.judgments,
        [j.model_copy(update=narrow) if j.pair_id in close else j for j in labels],
    )

    counts = balance(recipe).counts

    kept = {row["pair_id"] for corpus in CORPORA for row in rows(recipe, *corpus)}
    assert counts["below_min_gap"] == len(close) == 45 and not kept & close
    assert len(kept) == 120 - 45  # The scorer needs no balance.
    balanced_rows = counts["reasoning_train_rows"] + counts["reasoning_analysis_rows"]
    assert balanced_rows == len(kept) - counts["dropped_to_balance"]
    assert len(read_split(recipe.data.split)) == 6


def test_a_corpus_of_the_first_masking_is_rendered_again_to_the_same_bytes(make_recipe):
    recipe = with_corpus(make_recipe(), made_up_runs(tasks=12))
    path = recipe.data.stage_record("balance")
    record = json.loads(path.read_text())
    del record["settings"]["masking"]
    path.write_text(json.dumps(record))
    assert corpus_masking(recipe.data) == 1

    assert balance(recipe).seconds is not None

    assert corpus_masking(recipe.data) == 2
    assert json.loads(path.read_text())["outputs"] == record["outputs"]


def test_edited_pairs_are_kept_and_unedited_ones_are_not(make_recipe):
    recipe = make_recipe()
    write_jsonl(recipe.data.runs, [one_state("a", "b", "c")])
    pairs(recipe)
    recipe.data.stage_record("pairs").unlink()
    pairs(recipe)
    pairs(recipe.model_copy(update={"seed": 1}))
    assert not list(recipe.data_dir.glob("pairs.jsonl.kept-*"))

    edited = stored_pairs(recipe)[:1]
    write_jsonl(recipe.data.pairs, edited)
    pairs(recipe)
    assert list(read_jsonl(recipe.data_dir / "pairs.jsonl.kept-1", Pair)) == edited
    assert len(stored_pairs(recipe)) == 3

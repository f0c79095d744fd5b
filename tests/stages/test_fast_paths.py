"""Each shortcut of `judge` and `balance`, held to the plain way."""

import os
import random
from functools import partial

import pyarrow.parquet as pq
import pytest

from midharness.core.ids import GAP, digest, digest_around_gap
from midharness.core.processes import process_map
from midharness.core.records import Run, Step
from midharness.judging.prompts import CONTROL_TOKEN, Prompt, Renderer, inert
from midharness.masking import credentials, readings
from midharness.recipe.templates import load_prompt_format
from midharness.stages import balance, corpus, judge_questions
from midharness.stages.judge import estimate_judging
from midharness.stages.pairs import paired_runs
from midharness.store.files import file_hash
from midharness.teacher.calls import in_order
from midharness.teacher.estimate import estimate
from midharness.teacher.ledger import read_ledger
from tests.support.corpora import judged
from tests.support.teacher_setup import paired, recipe_for

OWN_KEY = "plain-words-of-a-key"
WORDS = [
    *("ls -la", "\n", "é", "😀", '"', "\\", GAP, "\\u0000", "```", "<|im_end|>", "[credential 3]"),
    *("DB_PASSWORD=hunter2hunter2", "hunter2hunter2", "API_TOKEN=a1b2C3d4e5F6", OWN_KEY, "x" * 900),
]


def text(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))


def awkward_runs(count=12):
    rng = random.Random(0)

    def step():
        candidates = [text(rng) for _ in range(rng.randint(1, 5))]
        return Step(command=text(rng), observation=text(rng), candidates=candidates)

    return [
        Run(run_id=f"r{n}", task_id=f"t{n}", task=text(rng) * 4, steps=[step() for _ in range(5)])
        for n in range(count)
    ]


def test_a_digest_around_a_gap_is_the_digest():
    rng = random.Random(0)
    for _ in range(300):
        other, before, filling = text(rng), text(rng), text(rng)
        around = digest_around_gap({"b": other, "a": None}, [{"role": "u", "c": before + GAP}])
        assert around(filling) == digest(
            {"b": other, "a": None}, [{"role": "u", "c": before + filling}]
        )


def fragments(pieces, count=3000):
    rng = random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(count)]


def test_escapes_are_those_that_a_plain_search_finds():
    pieces = [*"\\'\"%&#;n4é😀\0\n", "'\\''", "'\"'\"'", "&quot;", "&amp;", "&#39;", "%41", "u00e9"]
    for written in fragments(pieces):
        found = [edit[:2] for edit in readings._escapes(readings.Reading(written))]
        assert found == [match.span() for match in readings._ESCAPE.finditer(written)]


def test_a_text_without_a_long_word_holds_no_token_that_is_sought_by_punctuation(monkeypatch):
    words = ["a1" * 12, "é-" * 12, "B_3" * 9, "é4-" * 9, "12345678", "ab1" * 2, "c4" * 4]
    texts = fragments([*words, ".", ":", "-us1", " ", ".ab12cd."])

    def spans():
        return [credentials.credential_spans(readings.Reading(written)) for written in texts]

    screened = spans()
    monkeypatch.setattr(credentials, "_LONG_WORD", b"")
    assert screened == spans() and sum(map(bool, screened)) > 10


def test_every_control_token_is_made_inert():
    for written in fragments(["<", ">", "|", "[", "]", "/", "INST", "[INST]", "[/INST]", "think"]):
        assert inert(written) == CONTROL_TOKEN.sub("\\g<0>\u200b", written)


@pytest.mark.parametrize("masking", [1, 2])
def test_remembered_candidates_are_shown_as_new_ones_are(make_recipe, masking):
    renderer, rng = Renderer(load_prompt_format(make_recipe().prompt), masking), random.Random(0)
    for state in (state for run in awkward_runs(4) for state in run.states()):
        context, commands = renderer.context(state), [text(rng) for _ in range(5)]
        for pair in (rng.sample(commands, 2) for _ in range(10)):
            masker = context.masker.learn(*pair)
            assert context.masker_with(*pair) == masker
            assert context.shown(*pair) == [inert(masker.mask(command)) for command in pair]


@pytest.mark.parametrize("most_bytes", [0, 2**31 - 2])
def test_prompts_are_stored_as_their_messages(tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr(corpus, "_MOST_ARRAY_BYTES", most_bytes)
    rng = random.Random(0)
    states = [(text(rng), (text(rng), text(rng))) for _ in range(200)]
    prompts = [Prompt(*state, end) for state in states for end in (text(rng), "", text(rng))]
    ids = dict.fromkeys(["pair_id", "task_id", "state_id", "winner"], "")

    with corpus.corpus_writer(tmp_path / "rows", ["prompt"]) as writer:
        writer.add({**ids, "prompt": prompt} for prompt in prompts)

    stored = pq.read_table(tmp_path / "rows")["prompt"].to_pylist()
    assert stored == [prompt.messages() for prompt in prompts]


def test_workers_write_the_same_corpus_and_mask_the_recipes_key(make_recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("FAST_PATH_KEY", OWN_KEY)
    hashes = []
    for workers in 0, 2:
        monkeypatch.setattr(balance, "rendering_workers", lambda _, workers=workers: workers)
        teacher = {"api_key_env": "FAST_PATH_KEY"}
        recipe = make_recipe(data_dir=tmp_path / str(workers), teacher=teacher)
        counts = balance.balance(judged(recipe, awkward_runs())).counts
        files = [recipe.data.corpus(*name) for name in balance.CORPORA]
        hashes.append((counts, [file_hash(path) for path in files]))

    assert hashes[0] == hashes[1]
    assert OWN_KEY not in str(pq.read_table(files[0]).to_pylist())


@pytest.mark.parametrize(
    "teacher, limit, workers",
    [
        ({}, None, 1),
        ({}, 150, 0),
        ({"cache": False}, 7, 0),
        ({"mode": "listwise"}, None, 1),
        ({"mode": "listwise"}, 40, 0),
    ],
)
def test_one_pass_gives_the_plain_keys_and_estimate(tmp_path, monkeypatch, teacher, limit, workers):
    sections = {"train": {"variants": ["score"]}}
    recipe = paired(recipe_for(tmp_path, None, sections=sections, **teacher), awkward_runs())
    questions = judge_questions.questions_for(recipe, partial(paired_runs, recipe.data))
    keys = questions.keys(questions.renderer)
    asking = {key: pair for pair, key in reversed(keys.items())}
    chosen = judge_questions.spread_over_tasks(asking.values(), limit, recipe.seed)
    calls = list(questions.first_calls({pair: keys[pair] for pair in chosen}))
    ledger = read_ledger(recipe.data.ledger, judge_questions.parse_answer)
    monkeypatch.setattr(judge_questions, "rendering_workers", lambda _: workers)

    assert estimate_judging(recipe, limit=limit) == estimate(calls, questions.requests, ledger)
    assert all(c.question.key == questions.requests.key(c.question.prompt) for c in in_order(calls))
    again = judge_questions.questions_for(recipe, partial(paired_runs, recipe.data))
    assert again.keys(again.renderer) == keys
    assert [*map(again.shows_a_first, keys)] == [*map(questions.shows_a_first, keys)]


def with_process(number):
    return 12 // number, os.getpid()


def test_other_processes_do_the_work_in_order():
    done = list(process_map(partial(partial, with_process), range(1, 40), workers=2))

    assert [(n, result) for n, (result, _) in done] == [(n, 12 // n) for n in range(1, 40)]
    assert len({process for _, (_, process) in done} - {os.getpid()}) == 2


def test_a_workers_error_is_raised_here():
    with pytest.raises(ZeroDivisionError):
        list(process_map(partial(partial, with_process), [3, 0, 4], workers=1))

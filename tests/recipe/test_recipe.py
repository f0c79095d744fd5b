from pathlib import Path

import pytest

from midharness.core.errors import RecipeError
from midharness.judging import prompts
from midharness.recipe.loading import BUNDLED, load_recipe
from midharness.recipe.sections import Prompting
from midharness.recipe.templates import load_prompt_format

CLEAN = "model: some/model\ntrain:\n  trainer: {learning_rate: 1e-4, save_strategy: no}\n"


def written(tmp_path, content, name="mine.yaml"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_bundled_recipe_loads_by_name(path):
    recipe = load_recipe(path.stem)

    assert recipe.data_dir.parts == ("data", path.stem)
    assert load_prompt_format(recipe.prompt).templates.decision


@pytest.mark.parametrize(
    "saved",
    [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n\r\n"), CLEAN.encode("utf-16")],
    ids=["clean", "BOM", "CRLF and blank lines", "UTF-16"],
)
def test_a_recipe_reads_the_same_however_it_was_saved(tmp_path, saved):
    recipe = load_recipe(written(tmp_path, saved))

    assert recipe.model == "some/model"
    assert recipe.train.trainer == {"learning_rate": 0.0001, "save_strategy": "no"}


def test_set_overrides_one_key_and_keeps_its_neighbours():
    recipe = load_recipe("quickstart", ["train.lora.r=8", "train.variants=[decision]", "seed=1"])

    assert (recipe.train.lora.r, recipe.train.lora.alpha) == (8, 1536)
    assert (recipe.train.variants, recipe.seed) == (("decision",), 1)


def test_a_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    assert load_recipe("quickstart", ["data_dir=~/runs"]).data_dir == tmp_path / "runs"
    assert load_recipe("quickstart", ["data_dir=~no such user"]).data_dir.name == "~no such user"


def test_a_section_whose_keys_are_commented_out_has_its_defaults(tmp_path):
    recipe = load_recipe(
        written(tmp_path, "model: m\ngenerator:\n  # n: 4\ndata_dir:\ntrain:\n  trainer:\n")
    )

    assert (recipe.generator.n, recipe.data_dir.name) == (8, "mine")


def test_enumerated_values_and_bundled_names_may_have_any_case(tmp_path):
    text = "model: m\nteacher: {api: Chat, effort: HIGH}\ntrain: {variants: [Decision]}\n"
    text += "collect: {harbor: {agent: Terminus-2}}\nprompt: {templates: Short}"
    text += "\neval: {settings: [Base]}"

    loud = load_recipe(written(tmp_path, text), ["pairs.scheme=ALL"])
    quiet = load_recipe(written(tmp_path, text.lower()), ["pairs.scheme=all"])

    assert load_prompt_format(loud.prompt) == load_prompt_format(quiet.prompt)
    assert loud.model_copy(update={"prompt": quiet.prompt}) == quiet
    assert load_recipe("Quickstart") == load_recipe("quickstart")


def test_set_changes_one_use_of_an_alias(tmp_path):
    text = "model: m\ntrain:\n  reasoning: &both {max_steps: 1}\n  decision: *both\n"
    text += "  trainer: {<<: *both, seed: 3}"

    train = load_recipe(written(tmp_path, text), ["train.decision.max_steps=2"]).train

    assert (train.reasoning, train.decision) == ({"max_steps": 1}, {"max_steps": 2})
    assert train.trainer == {"max_steps": 1, "seed": 3}


def test_a_wrong_override_is_not_blamed_on_the_file(tmp_path):
    with pytest.raises(RecipeError, match=r"--set generator\.n: Input"):
        load_recipe(written(tmp_path, "model: m\ngenerator: {n: 2}"), ["generator.n=many"])


def test_templates_read_the_same_with_a_bom_and_crlf(tmp_path):
    source = Path(prompts.__file__).parent / "templates" / "paper.yaml"
    saved = written(
        tmp_path, "\ufeff" + source.read_text("utf-8").replace("\n", "\r\n"), "模 板.yml"
    )

    assert load_prompt_format(Prompting(templates=str(saved))) == load_prompt_format(Prompting())


def doubling(form):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form.format(n)}\n" for n in range(40)
    )


@pytest.mark.parametrize(
    "content, message",
    [
        ("model: m\ngenerator: {temprature: 1}", "line 2: .*Did you mean generator.temperature"),
        ("model: m\ngenerator:\n\n  n: many", "line 4: generator.n: Input should be a valid int"),
        ("model: m\nteacher:\n  budget_usd: true", "line 3: teacher.budget_usd: .* a number"),
        ("model: m\ntrain:\n  variants:\n  - Decision\n  - both", "line 5: train.variants.1"),
        ("model: m\ngenerator: [1]", "line 2: generator"),
        ("model: m\n3: 4", "line 2"),
        ("model: m\nmodel: n", "line 2.*duplicate key 'model'.*line 1"),
        ("a: &a {n: 1}\ngenerator:\n  <<: *a\n  n: 2\n  'n': 3", "line 5.*duplicate key 'n'"),
        ("model: m\nseed: [1", "line 2.*not valid YAML"),
        ("model: m\n\tseed: 1", "line 2.*not valid YAML"),
        ("model: m\n---\nseed: 1", "line 2.*not valid YAML"),
        ("model: 2026-13-01", "not valid YAML: month"),
        ("model: !!bool perhaps", "not valid YAML"),
        ("model: !!python/name:os.getcwd", "not valid YAML"),
        ("seed: 1", "model: Field required"),
        ("", "holds no settings"),
        (b"seed: 1\nmodel: caf\xe9\n", "line 2.*save it as UTF-8"),
        ("model: " + "[" * 51 + "]" * 51, "more than 50 levels"),
        ("model: " + "[" * 900_000, "more than 50 levels"),
        ("model: &m [*m]", "holds itself"),
        (doubling("[*a{0}, *a{0}]"), "over 1 MB with its aliases"),
        (doubling("{{<<: [*a{0}, *a{0}]}}"), "over 1 MB with its aliases"),
        (f"a: &a {'x' * 2000}\nb: [{'*a,' * 600}]", "over 1 MB with its aliases"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda text: ascii(text)[-30:],
)
def test_a_bad_recipe_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(RecipeError, match=f"(?s)mine.yaml.*{message}"):
        load_recipe(written(tmp_path, content))


def test_a_key_pasted_into_a_recipe_is_not_echoed(tmp_path):
    for line in (
        "api_key: sk-abc123",
        "api_key_env: sk-abc123",
        "api_key_env: a, api_key_env: abc123",
    ):
        with pytest.raises(RecipeError, match="api_key_env") as error:
            load_recipe(written(tmp_path, f"model: m\ngenerator: {{{line}}}"))
        assert "abc123" not in str(error.value)


def test_templates_that_leave_out_a_candidate_are_refused(tmp_path):
    templates = "reasoning: r\ndecision: d\ntask: '{{ task }}'\nomitted: ''\n"
    templates += "step: '{{ command }}{{ observation }}'\ncandidates: '{{ a }}'"
    recipe = load_recipe("quickstart", [f"prompt.templates={written(tmp_path, templates)}"])

    with pytest.raises(RecipeError, match="line 6: candidates: must use the variables"):
        load_prompt_format(recipe.prompt)

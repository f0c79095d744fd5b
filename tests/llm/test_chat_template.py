"""Other models' chat templates, in TRL's copies, suit a verifier or are refused in time."""

import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from huggingface_hub import constants

from midharness.core.errors import ModelError
from midharness.llm.chat import Chat
from midharness.llm.chat_template import require_verifier_template, template_fault
from midharness.llm.model import verifier_request
from midharness.stages.judge import estimate_judging, judge
from tests.support.model_server import synchronous, verifier_of
from tests.support.models import qwen_tokenizer
from tests.support.teacher_server import TeacherServer
from tests.support.teacher_setup import made_up_runs, paired, recipe_for

SUITED = "qwen3_5_think qwen3 qwen2_5 qwen3_instruct_2507_v2 smollm2 llama3_1 gemma3 gemma4_v6 phi3"
REFUSED = {
    "gptoss": "write <|channel|>final<|message|> before",
    "gemma": "System role not supported",
    "idefics3": "leaves out the text",
    **dict.fromkeys(["deepseek_r1_distill", "qwen3_thinking_2507", "glm5_3"], "opens a think"),
}


def template(name):
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def model_with(folder, name):
    tokenizer = qwen_tokenizer()
    tokenizer.chat_template = template(name)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", SUITED.split())
def test_a_template_whose_answer_comes_first_suits(name):
    assert template_fault(template(name)) is None


@pytest.mark.parametrize("name", REFUSED)
def test_any_other_is_refused_with_its_cause(name):
    assert REFUSED[name] in template_fault(template(name))


@pytest.mark.parametrize("stage", [judge, estimate_judging])
def test_the_teacher_is_not_paid(tmp_path, stage):
    with TeacherServer() as server:
        recipe = paired(recipe_for(tmp_path, server.url), made_up_runs())
        with pytest.raises(ModelError, match="cannot be a verifier"):
            stage(recipe.model_copy(update={"model": model_with(tmp_path / "model", "gptoss")}))
        assert server.calls == 0


@synchronous
async def test_training_and_a_zero_shot_decision_refuse_too(make_recipe, tmp_path):
    model = model_with(tmp_path / "model", "deepseek_r1_distill")
    with pytest.raises(ModelError, match="opens a think"):
        Chat(model).answers(["A"])
    with pytest.raises(ModelError, match="opens a think"):
        await verifier_of(make_recipe(model=model), kind="zero-shot", variant="score").__aenter__()


def test_messages_that_a_template_refuses_get_a_plain_error(tmp_path):
    with pytest.raises(ModelError, match="System role not supported"):
        request = verifier_request([{"role": "system", "content": "Rules."}])
        Chat(model_with(tmp_path, "gemma")).prompts([request])


def test_a_template_in_the_tokenizers_settings_is_read_without_torch(tmp_path):
    named = [{"name": "default", "template": template("gemma")}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    program = (
        "import sys; from midharness.llm.chat_template import require_verifier_template\n"
        "try: require_verifier_template(sys.argv[1])\n"
        "except Exception as error: print(error, 'torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert "System role" in said and said.endswith("False\n")


def test_a_hub_model_is_checked_if_it_can_be_read(monkeypatch, tmp_path):
    files = tmp_path / "hub/owner/open/resolve/main"
    files.mkdir(parents=True)
    (files / "chat_template.jinja").write_text(template("gptoss"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        with pytest.raises(ModelError, match="owner/open cannot be a verifier"):
            require_verifier_template("owner/open")
        require_verifier_template("owner/private")
        hub.shutdown()
    require_verifier_template("owner/unreachable")

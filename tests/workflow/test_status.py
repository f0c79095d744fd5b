"""`init`, `status` and its checks. test_faults.py holds `status` to what `run` then does."""

import json
import re
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from midharness.cli.commands import app
from midharness.cli.summary import show
from midharness.core.errors import RecipeError
from midharness.recipe.loading import BUNDLED, load_recipe
from midharness.store.stage import StageResult
from tests.support.evaluations import export


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def midharness(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def status(*options, **settings):
    Path("r.yaml").write_text(json.dumps({"model": "m", **settings}))
    done = midharness("status", "r.yaml", "--json", *options)
    found = json.loads(done.stdout)
    assert done.exit_code == (not found["ready"])
    assert [path.name for path in Path().iterdir() if path.name != "checkpoints"] == ["r.yaml"]
    return found


def checks(**settings):
    found = status(**{"collect": {}, "teacher": {"kind": "execution"}, **settings})["checks"]
    return [(check["name"], check["result"], check["detail"]) for check in found]


def problems(**settings):
    return [check for check in checks(**settings) if check[1] != "ok" and check[0] != "GPUs"]


@pytest.fixture
def listing():
    """Starts a server that lists models, and notes each request."""

    def start(*models, code=200, body=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.seen.add((self.path, self.headers["Authorization"]))
                self.send_response_only(code)
                self.end_headers()
                self.wfile.write(body or json.dumps({"data": [{"id": m} for m in models]}).encode())

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.url = set(), f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


def test_uncommenting_any_default_leaves_the_recipe_as_it_was():
    assert "Set `model`" in midharness("init").stdout
    path = Path("recipe.yaml")
    text, expected = path.read_text(), load_recipe(path).model_dump()
    defaults = list(re.finditer(r"(?m)^ *(# )\w+: ", text))

    assert len(defaults) > 10
    for line in defaults:
        path.write_text(text[: line.start(1)] + text[line.end(1) :])
        assert load_recipe(path).model_dump() == expected, line


@pytest.mark.parametrize(
    "text", ["org/a-1.5B", "null", "1e3", "a: b # c", "*x", "'\"\\n", "{a}", "é 😀", "a:", " a"]
)
def test_what_the_user_types_stays_text(text):
    path = Path(f"{text.replace('/', '')}.yaml")
    midharness("init", str(path), "--model", text, "--base-url", text)
    path.write_text(path.read_text().replace("# data_dir", "data_dir"))

    recipe = load_recipe(path)
    assert recipe.model == recipe.generator.base_url == text
    assert recipe.data_dir == Path("data", path.stem)


def test_init_neither_overwrites_nor_writes_what_cannot_be_used():
    assert "import" not in midharness("init", "a/q.yaml", "--from", "quickstart").stdout
    with pytest.raises(RecipeError, match="exists"):
        midharness("init", "a/q.yaml")
    for bad in ["--model", "a\nseed: 1"], ["--model", ""], ["--from", "nothing"]:
        with pytest.raises(RecipeError):
            midharness("init", *bad)

    assert Path("a/q.yaml").read_text() == (BUNDLED / "quickstart.yaml").read_text()
    assert not Path("recipe.yaml").exists()


def test_without_runs_the_next_command_is_import():
    found = status("--no-check", "--set", "seed=1")

    assert [stage["state"] for stage in found["stages"]] == ["blocked"] + ["waiting"] * 9
    assert found["next"] == "midharness import r.yaml --set=seed=1 PATH" and not found["ready"]
    assert "judge                   waiting  for pairs\n" in (
        midharness("status", "r.yaml", "--no-check").stdout
    )


@pytest.mark.parametrize("name", ["quickstart", "local", "tmax-9b"])
def test_a_bundled_recipe_starts_by_collecting(name):
    found = json.loads(midharness("status", name, "--json", "--no-check").stdout)

    first, *others = found["stages"]
    assert (first["name"], first["state"]) == ("collect", "not run")
    assert {stage["state"] for stage in others} == {"waiting"}
    assert found["next"] == f"midharness run {name}" and not list(Path().iterdir())


def test_a_round_that_would_have_no_verifier_is_refused_before_the_first_begins():
    with pytest.raises(RecipeError, match=r"Set verifier\.variant to decision"):
        status("--no-check", train={"variants": ["decision"]}, rounds=[{"collect": {}}])


def test_each_key_goes_to_its_own_server_and_is_never_shown(listing, monkeypatch):
    servers = {"generator": listing("m"), "teacher": listing("gpt-5.6-sol"), "verifier": listing()}
    settings = {}
    for role, server in servers.items():
        monkeypatch.setenv(role.upper(), f"secret-of-{role}")
        settings[role] = {"base_url": server.url, "api_key_env": role.upper()}

    found = checks(**settings)

    assert "secret" not in str(found) and ("teacher key", "ok", "TEACHER is set.") in found
    for role, server in servers.items():
        assert server.seen == {("/v1/models", f"Bearer secret-of-{role}")}
    servers["verifier"].seen.clear()
    checks(**settings | {"verifier": {"base_url": servers["verifier"].url}})
    assert servers["verifier"].seen == {("/v1/models", "Bearer none")}


def test_a_recipe_that_only_names_an_adapter_is_ready_once_that_is_served(listing, make_recipe):
    folder = export(make_recipe(checkpoint_dir="checkpoints")).checkpoints.export("decision")

    def found(adapter, *models, **reply):
        generator = {"base_url": listing(*models, **reply).url}
        return status(generator=generator, verifier={"adapter": str(adapter)})

    ready = found(folder, "m", "verifier")
    assert ready["ready"] and ready["next"] == "midharness serve r.yaml"
    assert "decision verifier" in ready["serves"]
    assert str(folder / "serve.sh") in found(folder, "m")["checks"][-1]["detail"]
    assert not found("./absent", "m", "verifier")["ready"]
    assert found(folder, body=b'{"data": [{"id": "m.gguf", "owned_by": "llamacpp"}]}')["ready"]


def test_an_adapter_must_be_served_only_once_it_is_exported(listing):
    generator = {"base_url": listing("m").url}
    assert [check[:2] for check in problems(generator=generator)] == [("verifier", "warning")]

    Path("checkpoints/r/export/reasoning").mkdir(parents=True)
    ((_, result, detail),) = problems(generator=generator)
    assert result == "failed" and "export/reasoning/serve.sh" in detail
    assert problems(generator={"base_url": listing("m", "verifier").url}) == []


@pytest.mark.parametrize(
    ("reply", "result", "step"),
    [
        ({}, "failed", "serves other, not m. Serve m"),
        ({"code": 401}, "failed", "the variable that generator.api_key_env names"),
        ({"code": 503}, "failed", "Read its log"),
        ({"code": 404}, "warning", "/v1"),
        ({"body": b"<html>"}, "failed", "Set generator.base_url"),
    ],
)
def test_a_wrong_answer_names_the_next_step(listing, reply, result, step):
    first, *_ = problems(generator={"base_url": listing("other", **reply).url})

    assert first[1] == result and step in first[2]


@pytest.mark.parametrize("accepts", [False, True])
def test_a_server_that_is_down_or_silent_fails(accepts, monkeypatch):
    monkeypatch.setattr("midharness.llm.probing.SERVER_SECONDS", 0.1)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if accepts:
            own.listen()
        first, *_ = problems(generator={"base_url": f"http://127.0.0.1:{own.getsockname()[1]}/v1"})

    assert first[:2] == ("generator", "failed") and "Start it" in first[2]


def test_a_missing_key_and_a_missing_harbor_fail(listing):
    harbor, teacher = problems(
        generator={"base_url": listing("m", "verifier").url},
        collect={"harbor": {"program": "./no-harbor"}},
        teacher={"api_key_env": "UNSET_KEY"},
    )

    assert harbor[:2] == ("Harbor", "failed") and "uv tool install" in harbor[2]
    assert teacher[:2] == ("teacher key", "failed") and "UNSET_KEY is not set" in teacher[2]


def test_a_recipe_that_runs_in_process_has_only_its_gpus_checked():
    assert [name for name, _, _ in checks()] == ["GPUs"]


def test_the_summary_gives_a_gain_with_its_interval(capsys):
    gain = {"points_over_base": 22.94, "interval_from": 16.2, "to": 30.0, "runs": 3}
    show(StageResult("a", gain, [], None), StageResult("b", {"points_over_base": -1.0}, [], None))

    lines = capsys.readouterr().out.splitlines()
    assert lines[1::2] == [
        "  +22.9 points over base (16.2 to 30.0), runs 3",
        "  -1.0 points over base",
    ]

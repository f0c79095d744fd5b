"""The documented commands that tests/cli/test_doc_commands.py does not run, each with its reason.

A pattern is matched as by the shell. Our own commands here still have their arguments checked.
"""

from fnmatch import fnmatchcase

LONG = "a long benchmark"
INSTALLS = "installs from the network"
QUICKSTART = "test_a_small_quickstart_runs_every_stage_and_a_second_run_does_no_work"

NOT_RUN = {
    "make quickstart": f"run, shrunk, by tests/cli/test_end_to_end.py::{QUICKSTART}",
    "make install": "run by .ci/run",
    "make lint": "run by .ci/run",
    "make test": "runs this test",
    "make bench": LONG,
    "make bench-peers": LONG,
    ".ci/run": "runs this test",
    ".ci/check-install *": INSTALLS,
    "export *.ci/install-harbor*": "run by .ci/run",
    "pip install .": "run, from a wheel and a git URL, by .ci/check-install",
    "pip install -e '.?gpu*'": "needs a GPU",
    "* python -m benchmarks.gpu": "run, shrunk, by tests/prefix/test_gpu_benchmark.py",
    "* pytest tests/prefix/test_triton.py": "needs Triton and flash-linear-attention",
    "uv tool install *": INSTALLS,
    "git clone https://github.com/hamishivi/tmax *": INSTALLS,
    "git -C ../tmax checkout *": "needs that clone",
    "checkpoints/*/serve.sh": "needs vLLM and a GPU",
    "vllm serve *": "needs vLLM and a GPU",
    "llama-server *": "needs that program, and a converted model",
    "* pytest tests/environments/harbor": "run by .ci/run, without the clone",
    "* mini -m *": (
        "run by tests/environments/harbor/test_real_agents.py"
        "::test_mini_swe_agent_runs_through_the_proxy"
    ),
    "midharness publish *": "run against a Hub on loopback by tests/stages/test_publish.py",
    "midharness eval online * eval.benchmark=*": "needs Docker and a published dataset",
    "python -m benchmarks.adaptive": LONG,
    "python -m benchmarks.commands": LONG,
    "python -m benchmarks.faults *": LONG,
    "python -m benchmarks.given_scores *": LONG,
    "python -m benchmarks.proxy_overhead*": LONG,
    "python -m benchmarks.proxy_soak *": LONG,
    "python -m benchmarks.score_loss *": LONG,
    "python -m benchmarks.scorer *": LONG,
    "python -m benchmarks.teacher_bill *": LONG,
    "python -m benchmarks.tournament": LONG,
    "python -m benchmarks.training": LONG,
}


def excuses(command):
    return [pattern for pattern in NOT_RUN if fnmatchcase(command, pattern)]

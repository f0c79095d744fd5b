"""The simulated bill of `midharness judge`, beside a plain client's for the same prompts.

python -m benchmarks.teacher_bill [--bytes-per-token 4]
"""

import argparse
import math
import re
from collections.abc import Callable
from functools import lru_cache
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download
from openai import OpenAI
from tokenizers import Tokenizer

from benchmarks.common import plain_messages, real_runs
from midharness.judging.verdicts import VERDICT_SCHEMA
from midharness.stages.judge import estimate_judging, judge
from tests.support.teacher_server import PRICES, TeacherServer
from tests.support.teacher_setup import paired, recipe_for

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAPER_CALLS = 130_000


def token_counter(bytes_per_token: float | None) -> Callable[[str], int]:
    if bytes_per_token:
        return lambda text: math.ceil(len(text.encode()) / bytes_per_token)
    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    count_section = lru_cache(maxsize=None)(lambda text: len(tokenizer.encode(text)))

    def count(text: str) -> int:
        # By section, so that every client's prompts count alike however they are cut into parts.
        return sum(map(count_section, re.split(r"(?m)^(?=# (?:Step|Candidate) )", text)))

    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes-per-token", type=float, help=f"instead of {TOKENIZER}'s count")
    options = parser.parse_args()
    runs, count = real_runs(), token_counter(options.bytes_per_token)
    bills = {}
    for api in "batch", "responses":
        with TemporaryDirectory() as folder, TeacherServer(count_tokens=count) as server:
            recipe = paired(recipe_for(folder, server.url, api=api), runs)
            expected, counts = estimate_judging(recipe), judge(recipe).counts
            prompts = list(plain_messages(recipe))
        bills[f"midharness, {api}"] = server.bill
        print(
            f"{api}: estimated ${expected.usd:.2f}, recorded ${counts['spent_usd']:.6f}, billed "
            f"${server.bill:.6f}; {server.tokens['read'] / server.tokens['input']:.1%} cached"
        )
        assert math.isclose(counts["spent_usd"] or 0, server.bill), "The ledger is off."
    ours = server.bill

    schema = {"type": "json_schema", "name": "pairwise", "schema": VERDICT_SCHEMA, "strict": True}
    body = {"model": recipe.teacher.model, "text": {"format": schema}}
    with TeacherServer(count_tokens=count) as plain, OpenAI(base_url=plain.url, api_key="x") as api:
        for messages in prompts:
            api.post("/responses", body={**body, "input": messages}, cast_to=object)
    input_price, _, _, output_price = PRICES[recipe.teacher.model]
    list_price = plain.tokens["input"] * input_price + plain.tokens["output"] * output_price
    bills |= {"plain client, no write surcharge": list_price / 1e6, "plain client": plain.bill}

    calls = len(prompts)
    size = sum(len(message["content"].encode()) for prompt in prompts for message in prompt)
    tokens = sum(count(message["content"]) for prompt in prompts for message in prompt)
    print(
        f"{calls:,} calls, {size / tokens:.2f} bytes a token. Mean input tokens: "
        f"{server.tokens['input'] / calls:,.0f} ours, {plain.tokens['input'] / calls:,.0f} plain."
    )
    print(f"{'Simulated':<34}{'USD':>8}{f'for {PAPER_CALLS:,}':>13}{'ratio':>8}")
    for name, bill in bills.items():
        print(f"{name:<34}{bill:>8.2f}{bill * PAPER_CALLS / calls:>13,.0f}{bill / ours:>8.2f}")


if __name__ == "__main__":
    main()

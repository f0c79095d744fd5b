"""The simulated bill of `midharness judge`, beside a plain pairwise client's for the same pairs.

python -m benchmarks.teacher_bill [--model NAME] [--bytes-per-token 4] [--listwise]
"""

import argparse
import asyncio
import math
import re
from collections.abc import Callable
from functools import lru_cache
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.common import plain_messages, real_runs
from midharness.judging.verdicts import VERDICT_SCHEMA
from midharness.stages.judge import estimate_judging, judge
from midharness.teacher.apis import APIS, RequestParts
from midharness.teacher.buying import teacher_client
from midharness.teacher.requests import Requests
from tests.support.teacher_providers import TEACHERS
from tests.support.teacher_server import TeacherServer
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


async def send_plainly(requests: Requests, prompts: list[list[dict[str, str]]]) -> None:
    """The same prompts and schema, at the standard tier and with the provider's default cache."""
    settings, api = requests.settings, APIS[requests.api]
    schema = {"name": requests.purpose, "schema": requests.schema, "strict": True}
    async with teacher_client(settings, requests.api) as client:
        for messages in prompts:
            parts = RequestParts(messages, settings.max_output_tokens, None, None, schema)
            fields = {"model": settings.model, **api.spell(parts, requests.abilities)}
            body = {name: value for name, value in fields.items() if value is not None}
            await client.post(api.path, body=body, cast_to=object)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=TEACHERS, default="gpt-5.6-sol")
    parser.add_argument("--bytes-per-token", type=float, help=f"instead of {TOKENIZER}'s count")
    parser.add_argument("--listwise", action="store_true", help="one call a state, on our side")
    parser.add_argument("--listwise-output", type=int, default=1_200, help="tokens a call")
    options = parser.parse_args()
    runs, count = real_runs(), token_counter(options.bytes_per_token)
    kind, settings = TEACHERS[options.model]
    bills, sections = {}, {"train": {"variants": ["score"]}}
    if options.listwise:
        settings = {**settings, "mode": "listwise"}
    replies = {"output_tokens": options.listwise_output} if options.listwise else {}
    for own in [{"api": "batch"}, {}] if kind is TeacherServer else [{}]:
        with TemporaryDirectory() as folder, kind(count_tokens=count, **replies) as server:
            recipe = recipe_for(
                folder, server.url, sections=sections, model=options.model, **settings, **own
            )
            expected, counts = estimate_judging(paired(recipe, runs)), judge(recipe).counts
            prompts = list(plain_messages(recipe))
        api = Requests(recipe.teacher, "pairwise", {}).api
        bills[f"midharness, {api}"] = server.bill
        print(
            f"{api}: estimated ${expected.usd:.2f}, recorded ${counts['spent_usd']:.6f}, billed "
            f"${server.bill:.6f}; {server.tokens['read'] / server.tokens['input']:.1%} cached"
        )
        assert math.isclose(counts["spent_usd"] or 0, server.bill), "The ledger is off."
    ours = server.bill

    with kind(count_tokens=count) as plain:
        teacher = recipe.teacher.model_copy(update={"base_url": plain.url})
        asyncio.run(send_plainly(Requests(teacher, "pairwise", VERDICT_SCHEMA), prompts))
    input_price, _, _, output_price = kind.prices[options.model]
    list_price = plain.tokens["input"] * input_price + plain.tokens["output"] * output_price
    bills |= {"plain client, no cache": list_price / 1e6, "plain client": plain.bill}

    calls = len(prompts)
    size = sum(len(message["content"].encode()) for prompt in prompts for message in prompt)
    tokens = sum(count(message["content"]) for prompt in prompts for message in prompt)
    print(
        f"{calls:,} pairs in {server.calls:,} calls, {size / tokens:.2f} bytes a token. Mean input "
        f"tokens: {server.tokens['input'] / server.calls:,.0f} ours, "
        f"{plain.tokens['input'] / calls:,.0f} plain."
    )
    print(f"{'Simulated':<34}{'USD':>8}{f'for {PAPER_CALLS:,}':>13}{'ratio':>8}")
    for name, bill in bills.items():
        print(f"{name:<34}{bill:>8.2f}{bill * PAPER_CALLS / calls:>13,.0f}{bill / ours:>8.2f}")


if __name__ == "__main__":
    main()

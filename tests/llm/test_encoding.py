"""Tokenizing by pieces gives the ids of tokenizing whole."""

import random

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

from midharness.llm.encoding import Encoder
from tests.support.models import SMOL

PARTS = ["# ", "#", " ", "  ", "\n", "\r\n", "\t", "\n\n## Step", "a", "'s", "12", "é", "\u0301"]
PARTS += ["漢", "\0", "```", "!", "<|im_end|>", "\u00a0", "word"]


def texts(seed, count=200):
    """In families that share a beginning, as a state's prompts do."""
    rng = random.Random(seed)
    stems = ["".join(rng.choices(PARTS, k=rng.randrange(60))) for _ in range(count // 8)]
    tails = ("".join(rng.choices(PARTS, k=rng.randrange(30))) for _ in range(count))
    return ["", *(rng.choice(stems) + tail for tail in tails)]


def trained(pre_tokenizer, normalizer=None, added=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=["<|im_end|>", *added], show_progress=False
    )
    tokenizer.train_from_iterator(texts("training"), trainer)
    return tokenizer


def qwen():
    words = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(pre_tokenizers.Sequence([words, as_bytes]), normalizers.NFC())


CUTTABLE = {"smol": lambda: AutoTokenizer.from_pretrained(SMOL).backend_tokenizer, "qwen": qwen}
OTHERS = {
    "no words": lambda: trained(None),
    "metaspace": lambda: trained(pre_tokenizers.Metaspace(prepend_scheme="first")),
    "unsplit metaspace": lambda: trained(pre_tokenizers.Metaspace(split=False)),
    "prepends": lambda: trained(pre_tokenizers.ByteLevel(False), normalizers.Prepend("_")),
    "spaces end words": lambda: trained(pre_tokenizers.Split(" ", "merged_with_previous")),
    "a heading is a token": lambda: trained(pre_tokenizers.ByteLevel(False), added=["# "]),
}


@pytest.mark.parametrize("kind", [*CUTTABLE, *OTHERS])
def test_ids_are_those_of_whole_texts(kind):
    backend, rows = (CUTTABLE | OTHERS)[kind](), texts(kind)

    plain = [backend.encode(text, add_special_tokens=False).ids for text in rows]

    assert Encoder(backend).encode(rows) == plain


@pytest.mark.parametrize("kind", CUTTABLE)
def test_rows_over_any_limit_are_exactly_those_found_by_counting(kind):
    backend = CUTTABLE[kind]()
    rows = list(zip(texts(1), texts(2), strict=True))
    lengths = [sum(len(backend.encode(t, add_special_tokens=False)) for t in row) for row in rows]
    encoder = Encoder(backend)

    for limit in range(0, max(lengths) + 7, 7):
        assert encoder.are_over(rows, limit) == [length > limit for length in lengths]


@pytest.mark.parametrize("kind", CUTTABLE)
def test_shared_text_is_tokenized_once(kind):
    backend, seen = CUTTABLE[kind](), []

    class Watched:
        def __getattr__(self, name):
            return getattr(backend, name)

        def encode_batch_fast(self, pieces, **options):
            seen.extend(pieces)
            return backend.encode_batch_fast(pieces, **options)

    Encoder(Watched()).encode([f"# History\nls\n# Candidate\n{n}" for n in range(8)])

    assert "".join(seen).count("History") == 1

"""Small random models of the real architectures."""

import random
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from midharness.prefix.layout import TreeLayout
from midharness.prefix.tree import build_tree

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def qwen_config(width=32, vocab=300, **overrides):
    """Three Gated DeltaNet layers and one of attention, in the proportions of Qwen3.5-9B."""
    settings = {
        "vocab_size": vocab,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": width // 4,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": width // 4,
        "linear_value_head_dim": width // 4,
        "max_position_embeddings": 262_144,
    }
    return AutoConfig.for_model("qwen3_5_text", **{**settings, **overrides})


def tiny_config(kind, vocab=300, **overrides):
    if kind == "qwen3_5_text":
        return qwen_config(vocab=vocab, num_key_value_heads=2, **overrides)
    return AutoConfig.for_model(
        kind,
        vocab_size=vocab,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        max_position_embeddings=65_536,
        **overrides,
    )


def random_model(config, seed=0):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            # With fast decay, a lost recurrent state would go unseen.
            torch.nn.init.normal_(parameter, -5, 0.3)
    return model.eval()


def random_rows(seed, count=7, lengths=(1, 2, 3, 17, 64, 65, 300)):
    """Rows that branch off each other anywhere, among them twins, prefixes and new roots."""
    rng = random.Random(seed)
    rows = [rng.choices(range(300), k=rng.choice(lengths) + 1)]
    while len(rows) < count:
        parent = rng.choice(rows)
        stem = parent[: rng.choice([0, 1, len(parent), rng.randint(0, len(parent))])]
        row = stem + rng.choices(range(300), k=rng.choice([0, *lengths]))
        if len(row) > 1:
            rows.append(row)
    return rows


def plain_logits(model, rows):
    each = (torch.tensor([row], device=model.device) for row in rows)
    return torch.cat([model(ids, use_cache=False).logits[0] for ids in each])


def shared_logits(model, rows):
    tree = build_tree(rows)
    return model(**TreeLayout(tree, np.concatenate(tree.paths)).inputs(model.device)).logits[0]


def qwen_tokenizer(texts=(), vocab=300):
    """Byte-level BPE with Qwen3.5's control tokens and its real chat template."""
    import trl

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    markers = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    trainer = trainers.BpeTrainer(
        vocab_size=vocab - len(markers),
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_tokens(markers)
    template = Path(trl.__file__).parent / "chat_templates" / "qwen3_5_think.jinja"
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template.read_text(),
    )


def save_model(folder, config, texts=()):
    tokenizer = qwen_tokenizer(texts, config.vocab_size)
    config.eos_token_id = tokenizer.eos_token_id
    config.bos_token_id = config.pad_token_id = None
    random_model(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_adapter(folder, base):
    """Random, so that it changes every answer."""
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(base, lora).save_pretrained(folder)
    return folder

"""A real llama-server, and tiny models for it. Its package has no converter."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import httpx2
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from midharness.serve.server import listen

PROGRAM = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
needs_llama_server = pytest.mark.skipif(
    not PROGRAM and not os.environ.get("CI"), reason="LLAMA_SERVER is not set"
)


@contextmanager
def llama_server(base, *adapters):
    """With its default caches, which leak between the base model and an adapter."""
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    command = [PROGRAM, "-m", base, "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    command += ["-c", "8192", "-np", "2", "-t", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    command += ["--lora", ",".join(map(str, adapters))] if adapters else []
    log, root = base.with_suffix(".log"), f"http://127.0.0.1:{port}"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not _is_up(root):
                assert server.poll() is None, log.read_text()[-3_000:]
                time.sleep(0.05)
            yield f"{root}/v1"
        finally:
            server.kill()


def _is_up(root):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{root}/health", trust_env=False).is_success
    return False


def write_base(folder, path):
    """A Llama or a Qwen3.5. If its rows were in a wrong order, it would not answer as they do."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    config, is_hybrid = model.config, model.config.model_type == "qwen3_5_text"
    architecture = gguf.MODEL_ARCH.QWEN35 if is_hybrid else gguf.MODEL_ARCH.LLAMA
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    _add_shape(writer, config, is_hybrid)
    _add_tokenizer(writer, AutoTokenizer.from_pretrained(folder), config.vocab_size)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for key, tensor in model.state_dict().items():
        tensor = (_hybrid_tensor if is_hybrid else _llama_tensor)(key, tensor, config)
        name = names.get_name(key.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))
        writer.add_tensor(name, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_shape(writer, config, is_hybrid):
    rope = config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(config.head_dim * rope.get("partial_rotary_factor", 1)))
    if is_hybrid:
        writer.add_rope_dimension_sections([1, 1, 1, 0])
        writer.add_full_attention_interval(4)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def _add_tokenizer(writer, tokenizer, size):
    added, kinds = tokenizer.added_tokens_decoder, gguf.TokenType
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*tokens, *(f"[PAD{n}]" for n in range(len(tokens), size))])
    types = {n: kinds.CONTROL if t.special else kinds.USER_DEFINED for n, t in added.items()}
    writer.add_token_types([types.get(n, kinds.NORMAL) for n in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _llama_tensor(key, tensor, config):
    if "q_proj" not in key and "k_proj" not in key:
        return tensor
    size = config.head_dim
    order = [
        row // size * size + row % size // 2 + row % 2 * size // 2 for row in range(len(tensor))
    ]
    return tensor[order]


def _hybrid_tensor(key, tensor, config):
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    heads = [head % keys * (values // keys) + head // keys for head in range(values)]
    size = config.linear_value_head_dim
    rows = torch.tensor([head * size + row for head in heads for row in range(size)])
    match key.removesuffix(".weight").partition("linear_attn.")[2]:
        case "in_proj_qkv" | "conv1d":
            return torch.cat([tensor[: -len(rows)], tensor[-len(rows) :][rows]]).squeeze()
        case "in_proj_z":
            return tensor[rows]
        case "in_proj_a" | "in_proj_b" | "dt_bias":
            return tensor[heads]
        case "A_log":
            return -tensor[heads].exp()
        case "out_proj":
            return tensor[:, rows]
        case "" if key.endswith("norm.weight"):
            return tensor + 1
    return tensor

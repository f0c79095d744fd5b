"""Qwen3.5-9B's sizes, as arguments of `qwen_config`."""

NINE_B = {
    "width": 4096,
    "vocab": 248_320,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}

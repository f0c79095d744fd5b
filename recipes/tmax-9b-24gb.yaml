# The 9B verifier on one GPU of 24 GB, from the corpus of tmax-9b. This is ours, not the paper's.
# It needs the `gpu` and `4bit` extras, and has never run on a GPU: see docs/gpus.md.
model: allenai/tmax-9b
corpus_from: data/tmax-9b
generator:
  base_url: http://127.0.0.1:8000/v1
train:
  trainer:
    bf16: true
    activation_checkpointing: true
    max_length: 11000   # Longer rows are left out and counted. 90% of the paper's are under 10,380.
    model_init_kwargs:
      quantization_config:
        load_in_4bit: true
        bnb_4bit_quant_type: nf4
        bnb_4bit_use_double_quant: true
        bnb_4bit_compute_dtype: bfloat16

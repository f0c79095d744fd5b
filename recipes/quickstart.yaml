# Every stage on a laptop: no key, no GPU, a few minutes.
model: HuggingFaceTB/SmolLM2-135M-Instruct
generator:
  action_format: line
  max_tokens: 24
  concurrency: 64
collect:
  tasks: 344
  runs: 1
pairs:
  both_orders: true   # free with this teacher, and it cancels position bias within a batch
prompt:
  templates: short
  history_chars: 600
teacher:
  kind: execution
balance:
  min_gap: 2          # two commands that both fail teach a small model little
train:
  # A large alpha with a small rate lets the zero-started half of each adapter learn faster.
  lora: {r: 64, alpha: 1536, dropout: 0}
  trainer:
    learning_rate: 1e-4
    adam_beta2: 0.95
    max_grad_norm: 0.3
    warmup_steps: 4
    per_device_train_batch_size: 8
    gradient_accumulation_steps: 1
  reasoning: {max_steps: 30}   # enough to learn the format, not the judgment
  decision: {num_train_epochs: 2}
verifier:
  max_tokens: 80
eval:
  states: 10
  tasks: 43
  runs: 1

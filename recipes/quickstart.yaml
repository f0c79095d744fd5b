# Every stage on a laptop: no key, no GPU, a few minutes.
model: HuggingFaceTB/SmolLM2-135M-Instruct
generator:
  action_format: line
  max_tokens: 24
  concurrency: 64
collect:
  tasks: 300
  runs: 1
  # A few minutes of training teach only a few kinds of task. The `local` recipe has them all.
  families: [make-file, copy, rename, delete-one-of-two, delete-folder, make-executable,
             show, count-lines, first-lines, list]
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
  variants: [score, decision]
  # A large alpha with a small rate lets the zero-started half of each adapter learn faster.
  lora: {r: 64, alpha: 1536, dropout: 0}
  trainer:
    learning_rate: 1e-4
    adam_beta2: 0.95
    max_grad_norm: 0.3
    warmup_steps: 4
    per_device_train_batch_size: 8
    gradient_accumulation_steps: 1
  score: {num_train_epochs: 1}
  decision: {num_train_epochs: 2}
verifier:
  max_tokens: 80      # for the reasoning variant, if you add it
eval:
  states: 10
  tasks: 60
  runs: 1

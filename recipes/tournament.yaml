# The paper's decision-only tournament on a laptop, with gold labels and a second round.
# docs/local.md has the results.
model: HuggingFaceTB/SmolLM2-135M-Instruct
generator:
  action_format: line
  max_tokens: 24
  concurrency: 64
collect:
  tasks: 3200
  runs: 1
pairs:
  both_orders: true   # free with this teacher, and it cancels position bias within a batch
prompt:
  templates: short
  history_chars: 600
teacher:
  kind: execution
  rollouts: 0         # the goals that a command meets say enough here, at a fraction of the cost
gold:
  tasks: analysis
balance:
  analysis_share: 0.03
  min_gap: 2          # two commands that both fail teach a small model little
train:
  variants: [decision]
  # A large alpha with a small rate lets the zero-started half of each adapter learn faster.
  lora: {r: 64, alpha: 1536, dropout: 0}
  trainer:
    learning_rate: 8e-5
    adam_beta2: 0.95
    max_grad_norm: 0.3
    warmup_steps: 15
    per_device_train_batch_size: 16
    gradient_accumulation_steps: 1
    logging_steps: 50
    save_steps: 250
  decision: {num_train_epochs: 2}
verifier:
  variant: decision
eval:
  states: 30
  tasks: 280
  runs: 1
  settings: [base, oracle, distilled-decision, adaptive-decision, majority, zero-shot-decision]
  unseen_families: [count-words, show-two, copy-into, rename-folder, delete-inside,
                    folder-then-show, delete-then-rename, read-then-count]
  unseen_tasks: 64
rounds:
  - collect: {tasks: 420}
    gold: null
    train:
      decision: {num_train_epochs: 1, learning_rate: 2e-5}
    eval:
      settings: [base, oracle, distilled-decision]

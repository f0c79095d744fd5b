# The method's gain on a laptop: no key, no GPU, under an hour. docs/local.md has the results.
model: HuggingFaceTB/SmolLM2-135M-Instruct
generator:
  action_format: line
  max_tokens: 24
  concurrency: 64
collect:
  tasks: 1860
  runs: 1
  families: [make-file, make-folder, make-nested, copy, rename, move, delete, delete-folder, write,
             append, make-executable, show, count-lines, first-lines, last-lines, search, sort,
             list, count-bytes, back-up, delete-one-of-two, delete-by-suffix, folder-then-copy,
             delete-then-make, rename-then-show, folder-then-move, copy-then-delete,
             copy-then-count, copy-then-executable, delete-then-show, rename-then-make,
             read-then-delete, read-then-show, read-then-make, list-then-copy, make-two-files,
             make-two-folders, make-file-inside, delete-two, copy-folder, overwrite, change-suffix,
             move-out, show-inside, search-inside, top-of-one, say, write-number, touch-then-delete,
             touch-then-show, touch-then-copy, write-then-rename, write-then-folder,
             folder-then-touch, folder-then-delete, copy-then-rename, copy-then-search,
             rename-then-count, rename-then-write, delete-then-first-lines, read-then-copy,
             read-then-touch]
pairs:
  both_orders: true   # free with this teacher, and it cancels position bias within a batch
prompt:
  templates: short
  history_chars: 600
teacher:
  kind: execution
  rollouts: 0         # the goals that a command meets say enough here, at a fraction of the cost
balance:
  analysis_share: 0.03
  min_gap: 2          # two commands that both fail teach a small model little
train:
  variants: [score, reasoning]
  # A large alpha with a small rate lets the zero-started half of each adapter learn faster.
  lora: {r: 64, alpha: 1536, dropout: 0}
  trainer:
    learning_rate: 8e-5
    adam_beta2: 0.95
    max_grad_norm: 0.3
    warmup_steps: 15
    num_train_epochs: 2
    per_device_train_batch_size: 16
    gradient_accumulation_steps: 1
    logging_steps: 50
    save_steps: 250
  verdict_first: 100  # this model learns too slowly from a verdict at the end of its answer
  reasoning: {num_train_epochs: 1, max_grad_norm: 0.01}
  pass_tokens: 700    # a batch of reasoning rows would take gigabytes more
verifier:
  max_tokens: 96
eval:
  states: 30
  tasks: 186
  runs: 1
  settings: [base, oracle, majority, distilled-score, distilled-reasoning]
  unseen_families: [count-words, show-two, copy-into, rename-folder, delete-inside,
                    folder-then-show, delete-then-rename, read-then-count]
  unseen_tasks: 152

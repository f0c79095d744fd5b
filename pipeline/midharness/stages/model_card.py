"""The README of an exported adapter."""

import json
from pathlib import Path

from midharness.judging.variants.table import VARIANTS
from midharness.store.manifests import MANIFEST, Manifest


def model_card(manifest: Manifest, serve_command: str) -> str:
    from huggingface_hub import ModelCardData

    metadata = ModelCardData(
        # The Hub refuses a card whose base model is a local folder.
        base_model=None if Path(manifest.base_model).exists() else manifest.base_model,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", "verifier", "midharness"],
    )
    return f"""\
---
{metadata.to_yaml()}
---

# A {manifest.variant} verifier for terminal agents

A LoRA adapter for `{manifest.base_model}`. Given a task, the commands run so far and
{VARIANTS[manifest.variant].reply}.
The method is Mid-Harness (Kang et al., arXiv:2609.39982).

## Use

Switch it on for verification calls only, at temperature 0 and with thinking off. It expects the
prompt templates in `{MANIFEST}`, which also holds log-probabilities to check a server against.

```sh
{serve_command}
```

## Training

It was trained on {len(manifest.task_ids):,} tasks, labelled by a teacher model or by execution.
The corpus has SHA-256 `{manifest.corpus_sha256}`; its own card names the teacher.

```json
{json.dumps(manifest.settings, indent=2)}
```

## Limits

A verifier is no safety mechanism: keep the agent isolated. The terms of the teacher's provider, and
of the tasks, may limit how this adapter can be used or published.
"""

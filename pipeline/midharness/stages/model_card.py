"""The README of an exported adapter."""

import json
from pathlib import Path

from midharness.store.manifests import MANIFEST, Manifest

_REPLIES = {
    "reasoning": "a JSON object with its reasoning, a score for each and a winner",
    "decision": "one token, `A` or `B`",
}


def model_card(manifest: Manifest, serve_command: str) -> str:
    # The Hub refuses a card whose base model is a local folder.
    base = (
        ""
        if Path(manifest.base_model).exists()
        else f"base_model: {json.dumps(manifest.base_model)}\n"
    )
    return f"""\
---
{base}library_name: peft
pipeline_tag: text-generation
tags: [lora, verifier, midharness]
---

# A {manifest.variant} verifier for terminal agents

A LoRA adapter for `{manifest.base_model}`. Given a task, the commands run so far and two candidates
for the next command, it replies with {_REPLIES[manifest.variant]}. The method is Mid-Harness
(Kang et al., arXiv:2609.39982).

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

"""The README of an exported adapter."""

import json

from midharness.judging.variants.table import VARIANTS
from midharness.store.manifests import MANIFEST, Manifest
from midharness.store.shareable import has_local_base, shareable


def model_card(manifest: Manifest, place: str = "THIS_FOLDER") -> str:
    """`place` is where its reader finds the adapter."""
    from huggingface_hub import ModelCardData

    shared = shareable(manifest)
    metadata = ModelCardData(
        # The Hub refuses a card whose base model is a local folder.
        base_model=None if has_local_base(manifest) else manifest.base_model,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", "verifier", "midharness"],
    )
    source = "a teacher model or by execution"
    if manifest.given_labels:
        source = "scores that were given by the user"
    return f"""\
---
{metadata.to_yaml()}
---

# A {manifest.variant} verifier for terminal agents

A LoRA adapter for `{shared.base_model}`. Given a task, the commands run so far and
{VARIANTS[manifest.variant].reply}.
The method is Mid-Harness (Kang et al., arXiv:2609.39982).

## Use

`bash serve.sh` starts vLLM with the base model and this adapter. `midharness serve` then puts them
behind one URL for your agent, with this recipe:

```yaml
model: {json.dumps(shared.base_model)}
generator: {{base_url: "http://127.0.0.1:8000/v1"}}  # Leave it out to run the model in process.
verifier: {{adapter: {place}, variant: {manifest.variant}}}
```

In a program of your own, switch the adapter on for verification calls only, at temperature 0 and
with thinking off. It expects the prompt templates in `{MANIFEST}`, which also holds
log-probabilities to check a server against.

## Training

It was trained on {len(manifest.task_ids):,} tasks, labelled by {source}.
The corpus has SHA-256 `{manifest.corpus_sha256}`; its own card says more about the labels.

```json
{json.dumps(shared.settings, indent=2)}
```

## Limits

A verifier is no safety mechanism: keep the agent isolated. The terms of the teacher's provider, and
of the tasks, may limit how this adapter can be used or published.
"""

"""Whether the machines of one launch can train together."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

from midharness.core.errors import DataError


def is_one_of_several_machines() -> bool:
    processes = os.environ.get("WORLD_SIZE")
    return os.environ.get("LOCAL_WORLD_SIZE", processes) != processes


def require_agreement(checkpoint_dir: Path, facts: Mapping[str, str]) -> None:
    """Every process calls this, and all refuse together, so that none waits for one that left.

    Each decides for itself what to train and where to resume. They decide alike only if they see
    one `checkpoint_dir`, and have the same `facts`.
    """
    from torch.distributed.rendezvous import rendezvous

    store, rank, processes = next(rendezvous("env://"))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # The store outlives a restart.

    def keys(topic: str) -> list[str]:
        return [f"midharness/{attempt}/{topic}/{each}" for each in range(processes)]

    def exchange(topic: str, mine: object) -> list[object]:
        store.set(keys(topic)[rank], json.dumps(mine))
        return [json.loads(store.get(key)) for key in keys(topic)]

    checkpoint_dir.mkdir(parents=True, exist_ok=True)
    mark = checkpoint_dir / f".launch-{uuid4().hex}"
    mark.touch()
    try:
        first = str(exchange("mark", mark.name)[0])
        sees_mark = exchange("sees", (checkpoint_dir / first).exists())
    finally:
        mark.unlink()
    differing = [name for name in facts if len(set(exchange(name, facts[name]))) > 1]
    # The first machine holds the store, so it may not leave before the others have read it.
    store.set(keys("done")[rank], "")
    if rank == 0:
        store.wait(keys("done"))

    if not all(sees_mark):
        raise DataError(
            f"Process {sees_mark.index(False)} does not see the first machine's checkpoint_dir "
            f"({checkpoint_dir} here), so the machines could not save or resume together. Put it "
            "on a file system that all of them mount, and name it with --set checkpoint_dir=FOLDER."
        )
    if differing:
        raise DataError(
            f"The machines differ in their {' and '.join(differing)}. Give each the same recipe, "
            "options and model, and either share data_dir or copy it from the first machine."
        )

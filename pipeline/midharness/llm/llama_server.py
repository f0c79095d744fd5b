"""What llama-server needs. It disregards `model`, and applies its adapters unless told not to."""

import json
from dataclasses import dataclass
from typing import Self

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from midharness.core.errors import ModelError

LISTING = "/../lora-adapters"
"""Beside /v1. No other server has it."""


class _Loaded(BaseModel):
    id: int
    scale: float
    task_name: str = ""
    """`export --gguf` puts the variant here."""


_LIST = TypeAdapter(list[_Loaded])


@dataclass(frozen=True)
class AdapterSwitch:
    loaded: list[_Loaded] | None
    """None for any other kind of server."""

    @classmethod
    def of(cls, listing: httpx2.Response) -> Self:
        try:
            return cls(_LIST.validate_json(listing.content) if listing.is_success else None)
        except ValidationError:
            return cls(None)

    def applied(self, path: str, content: bytes, adapter: str | None) -> bytes:
        """The request, with only the adapter of that served name switched on."""
        if self.loaded is None:
            return content
        if self.loaded and path == "/messages":
            raise ModelError(
                "llama-server cannot switch an adapter off for the Messages API, so the verifier "
                "would write the agent's replies. Use Chat Completions or Responses, or serve the "
                "adapter from a second llama-server and set verifier.base_url."
            )
        # Those not named are off. An empty list would switch all of them on.
        named = (one.id for one in self.loaded if adapter and adapter.endswith(f"-{one.task_name}"))
        fields: dict[str, object] = {"lora": [{"id": next(named, 0), "scale": int(bool(adapter))}]}
        body = json.loads(content)
        # Its cache hands a prefix from one role to the other, which changes the answers. It also
        # disregards vLLM's salt, and aborts if a hybrid model's cache holds a whole probe.
        if self.loaded or "cache_salt" in body:
            fields["cache_prompt"] = False
        return json.dumps(body | fields).encode()

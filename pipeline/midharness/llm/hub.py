"""Reaching the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

import httpx2
from huggingface_hub import errors

from midharness.core.errors import ModelError

_FAILURES = (
    httpx2.HTTPError,
    errors.HfHubHTTPError,
    errors.HFValidationError,
    errors.LocalEntryNotFoundError,
    errors.LocalTokenNotFoundError,
    errors.OfflineModeIsEnabled,
)


@contextmanager
def explained_hub(failure: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        cause = shorten(str(error).partition("Please ")[0], 300).rstrip(".")
        raise ModelError(
            f"{failure}: {cause}. Check the name, which is OWNER/NAME, and the network, and that "
            "`hf auth login` or HF_TOKEN gives you access."
        ) from None

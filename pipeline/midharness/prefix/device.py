"""Sending a tree's indices to the device that runs it."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def on_device(indices: ArrayLike, device: torch.device | None) -> Tensor:
    """A blocking copy would wait until a GPU had done all the work queued before it."""
    return torch.from_numpy(np.asarray(indices)).to(device, non_blocking=True)

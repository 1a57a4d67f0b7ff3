"""Where a model's weights go, and what is said when they cannot be loaded."""

import contextlib
from collections.abc import Iterator

import torch
import transformers

from backends.errors import ModelFilesError


def placement(device: str, dtype: str) -> tuple[torch.device, str]:
    picked = _pick_device(device)
    return picked, "float32" if dtype == "auto" and picked.type == "cpu" else dtype


@contextlib.contextmanager
def loading_weights(model: str) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelFilesError(f"cannot load the weights of {model}: {cause}") from error


def _pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ModelFilesError(f"--device {name}: torch sees {torch.cuda.device_count()} CUDA devices")
    return device

"""Write a copy of a checkpoint with noise in its weights: `disturb.py SOURCE TARGET STRENGTH`."""

import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def main(model, target, strength):
    source = Path(model)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    torch.manual_seed(0)
    weights = {name: weight.float() for name, weight in load_file(source / "model.safetensors").items()}
    for name, weight in weights.items():
        if name.endswith("proj.weight"):
            weight += float(strength) * weight.std() * torch.randn_like(weight)
    save_file(weights, Path(target, "model.safetensors"), {"format": "pt"})


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Matrix products on a CPU by oneDNN, which is over twice as fast in float32 as torch's default on AMD's."""

import platform
from functools import partial

import torch

# No architecture reads these layers' weights itself, so they can be kept in oneDNN's own layout alone.
_ONLY_CALLED = ("q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
# The output layer often shares its weights with the embedding, so it can only be copied.
MOST_COPIED_BYTES = 1024**3


def use_onednn(module: torch.nn.Module) -> None:
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for name, layer in module.named_modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
            weight = layer.weight.detach()
            if name.removesuffix(".base_layer").endswith(_ONLY_CALLED):
                weight = torch.ops.mkldnn._reorder_linear_weight(weight, None)
                layer.weight.data = torch.empty(0)
            elif name == "lm_head" and weight.nbytes <= MOST_COPIED_BYTES:
                weight = torch.ops.mkldnn._reorder_linear_weight(weight, None)
            layer.forward = partial(_multiply, weight=weight, bias=layer.bias)  # type: ignore[method-assign]


def _multiply(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product

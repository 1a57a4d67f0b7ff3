"""LoRA adapters on one model, of which each forward pass uses one or none."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from backends.bundled.weights import loading_weights
from backends.errors import ModelFilesError

# These change the model in ways that cannot be switched off or scaled.
_UNSCALABLE = (
    "modules_to_save",
    "trainable_token_indices",
    "use_dora",
    "lora_bias",
    "alora_invocation_tokens",
)


class Adapter(NamedTuple):
    name: str
    strength: float = 1.0
    """A multiple of its own scale."""


class Adapters:
    """For the model's thread only."""

    def __init__(self, module: Any, paths: Mapping[str, str]) -> None:
        self.paths = paths
        # peft's names become those of submodules, which may have no dot.
        self._keys = {name: f"adapter{index}" for index, name in enumerate(paths)}
        for name, path in paths.items():
            _load(module, path, self._keys[name])
        self._layers = [layer for layer in module.eval().modules() if hasattr(layer, "lora_A")]
        self._current: Adapter | None = None
        self._switch(None)

    def named(self, model: str, strength: float = 1.0) -> Adapter | None:
        return Adapter(model, strength) if model in self.paths else None

    def use(self, adapter: Adapter | None) -> None:
        if adapter != self._current:
            self._switch(adapter)

    def _switch(self, adapter: Adapter | None) -> None:
        self._current = adapter
        for layer in self._layers:
            layer.set_adapter([self._keys[adapter.name]] if adapter else [], inference_mode=True)
            if adapter:
                layer.set_scale(self._keys[adapter.name], adapter.strength)


def _load(module: Any, path: str, key: str) -> None:
    import peft  # It takes seconds, which an engine with no adapter should not spend.

    with loading_weights(path):
        config = peft.PeftConfig.from_pretrained(path)
        if not isinstance(config, peft.LoraConfig) or config.bias != "none":
            raise ModelFilesError(f"{path} is not a plain LoRA adapter")
        if feature := next((name for name in _UNSCALABLE if getattr(config, name, None)), None):
            raise ModelFilesError(f"{path} is not a plain LoRA adapter: it has `{feature}`")
        module.load_adapter(path, adapter_name=key)

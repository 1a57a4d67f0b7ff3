"""What a model's small files say about its prompts, end tokens and defaults."""

from collections.abc import Mapping
from dataclasses import dataclass

from backends.errors import BadRequest
from backends.model.template import ChatTemplate
from backends.model.vocabulary import Vocabulary
from backends.request import Json, Request


@dataclass(frozen=True)
class ModelFiles:
    vocabulary: Vocabulary
    templates: Mapping[str, ChatTemplate]
    """By name: `default`, and for a few models `tool_use`."""
    end_ids: tuple[int, ...]
    defaults: Json
    """The sampling parameters in `generation_config.json`."""
    do_sample: bool = False
    """Whether that file has transformers sample. Servers take no notice of it."""
    embeds: bool = False
    """It is a sentence-transformers model."""

    def prompt_ids(self, request: Request) -> list[list[int]]:
        """The tokens of each of the request's prompts. A chat has one."""
        chat = request.endpoint == "chat"
        prompts = [self.render(request.body)] if chat else request.prompts
        # A chat template writes its own BOS.
        special = bool(request.body.get("add_special_tokens", not chat))
        return [
            self.vocabulary.encode(prompt, add_special_tokens=special) if isinstance(prompt, str) else prompt
            for prompt in prompts
        ]

    def render(self, body: Json) -> str:
        name = "tool_use" if body.get("tools") and "tool_use" in self.templates else "default"
        if name not in self.templates:
            raise BadRequest("the model has no chat template; use /v1/completions")
        return self.templates[name].render(body)

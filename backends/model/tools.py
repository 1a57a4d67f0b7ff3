"""How engines lay out a tool's definition before a template prints it. No layout is a fault."""

from typing import NamedTuple

from backends.request import Json, without_nulls


class ToolLayout(NamedTuple):
    always: Json
    """The fields in their order, each with its value where a client leaves it out."""
    if_given: tuple[str, ...] = ()

    def apply(self, tool: Json) -> Json:
        if not isinstance(function := tool.get("function"), dict):
            return tool
        kept = {name: value for name, value in without_nulls(function).items() if name in self.always}
        extra = without_nulls({name: function.get(name) for name in self.if_given})
        return {"type": "function", "function": self.always | kept | extra}


VLLM_TOOLS = ToolLayout({"name": "", "description": None, "parameters": None}, ("strict",))
LLAMACPP_TOOLS = ToolLayout({"name": "", "description": "", "parameters": {}})

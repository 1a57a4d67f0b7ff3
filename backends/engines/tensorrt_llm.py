"""TensorRT-LLM's trtllm-serve. It refuses any field that it does not know, and cannot score."""

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.sampling import EVERYTHING, Chain, Sampling


class TensorRTLLM(OpenAIServer):
    dialect = Dialect(
        "tensorrt-llm",
        parameters=frozenset(Sampling.__struct_fields__),
        shaping=frozenset(
            {"tools", "tool_choice", "response_format", "reasoning_effort"}
            | {"chat_template_kwargs", "add_generation_prompt", "add_special_tokens"}
        ),
        chain=Chain(penalty_window=EVERYTHING),
        defaults={"temperature": 1.0},  # It reads no sampling defaults from the model.
        owned_by="tensorrt_llm",
    )
    top_logprobs = 20

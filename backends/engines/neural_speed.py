"""neural-speed, through the bridge. It gives ids but no logprobs, and of several beams only the best."""

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.sampling import LLAMACPP_CHAIN


class NeuralSpeed(OpenAIServer):
    dialect = Dialect(
        "neural-speed",
        parameters=frozenset(
            {"temperature", "top_p", "top_k", "max_tokens", "seed", "use_beam_search", "length_penalty", "n"}
        ),
        shaping=frozenset(),
        chain=LLAMACPP_CHAIN,
        defaults={"temperature": 1.0},
        owned_by="neural-speed",
        text_only=True,
    )
    returns_ids = True
    streams = False

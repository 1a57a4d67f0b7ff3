"""llama.cpp's llama-server. It cannot score, but takes any sampler order."""

from backends.dialect import Dialect
from backends.engines.openai import STANDARD_PARAMETERS, STANDARD_SHAPING, OpenAIServer
from backends.errors import NotHonoured
from backends.protocol import GenerateRequest
from backends.request import Json
from backends.sampling import Chain

# The penalty window is allocated in full, so "everything" needs a number where the server gives none.
_LONG_CONTEXT = 131_072


class LlamaCpp(OpenAIServer):
    dialect = Dialect(
        "llamacpp",
        # Not ignore_eos: here it bans the end tokens, elsewhere it runs past them.
        parameters=STANDARD_PARAMETERS | {"top_k", "min_p", "repetition_penalty"},
        shaping=STANDARD_SHAPING | {"chat_template_kwargs", "grammar", "json_schema"},
        renames={"repetition_penalty": "repeat_penalty"},
        chain=Chain(order=("top_k", "top_p", "min_p", "temperature"), penalty_window=64),
        owned_by="llamacpp",
        fingerprint=r"b\d+-[0-9a-f]+",
    )
    top_logprobs = 20

    def spell(self, ask: GenerateRequest) -> Json:
        if isinstance(ask.request.body.get("tool_choice"), dict):
            raise NotHonoured("tool_choice")  # It reads a string, and takes a named tool for "auto".
        return super().spell(ask) | {"ignore_eos": False}

    def spell_chain(self, ask: GenerateRequest) -> Json:
        window = ask.chain.penalty_window
        if window is None:
            if ask.sampling.counts_tokens:
                raise NotHonoured("penalty scope")  # Its window cannot leave the prompt out.
            window = ask.model.context or _LONG_CONTEXT
        # Listing the samplers also switches off the others: DRY, XTC, typical and top-n-sigma.
        return {"samplers": ["penalties", *ask.chain.order], "repeat_last_n": window, "mirostat": 0}

import asyncio
import contextlib
from dataclasses import dataclass

import pytest

from backends.client import Client
from backends.lookup import recognise
from backends.protocol import ServedModel
from backends.spec import parse_spec
from tests.conformance import imitations
from tests.engines import programs
from tests.support.running import SMOL

KEY = "sk-test"


@dataclass
class Subject:
    name: str
    spec: str
    engine: str
    """The dialect that it is to be recognised as."""
    reference: str
    """The bundled engine with the same model."""
    model: str = SMOL

    def __call__(self, use):
        """Gives what `use(backend, model)` gives."""

        async def run():
            target = parse_spec(self.spec)
            client = Client(target.url, KEY)
            try:
                backend = await recognise(client, target.engine)
                return await use(backend, [*backend.models.values(), ServedModel(SMOL)][0])
            finally:
                await client.close()

        return asyncio.run(run())


IMITATED = {
    "sglang": imitations.SGLang,
    "tgi": imitations.Tgi,
    "lightllm": imitations.LightLLM,
    "lightllm 2025": imitations.OldLightLLM,
    "tensorrt-llm": imitations.TensorRTLLM,
    "openllm": imitations.OpenLLM,
    "openai": imitations.Hosted,
}
REAL = ("transformers", "vllm", "llamacpp", "ollama", "transformers-serve")


@pytest.fixture(
    scope="module", params=[*IMITATED, *REAL, pytest.param("neural-speed", marks=pytest.mark.slow)]
)
def subject(request, engines, smol_files):
    name, reference = request.param, engines.reference
    with contextlib.ExitStack() as stack:
        if name in IMITATED:
            server = IMITATED[name](reference, *[smol_files] * (name == "openllm"))
            url = stack.enter_context(contextlib.closing(server)).url
            yield Subject(name, url if server.models else f"lightllm={url}", name.split()[0], reference)
        elif name == "neural-speed":
            reference = stack.enter_context(programs.bundled(programs.SMOL_360M))
            yield Subject(
                name, stack.enter_context(programs.neural_speed()), name, reference, programs.SMOL_360M
            )
        elif name in ("transformers", "vllm"):
            yield Subject(name, engines.vllm() if name == "vllm" else reference, name, reference)
        else:
            url = stack.enter_context(getattr(programs, name.replace("-", "_"))())
            yield Subject(name, url, name, reference, "smol:latest" if name == "ollama" else SMOL)

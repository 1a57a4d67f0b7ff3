"""Embedding with a sentence-transformers model, which brings its own pooling and length limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sentence_transformers import SentenceTransformer

from backends.bundled.weights import loading_weights, placement
from backends.embeddings import Embeddings, EmbedRequest
from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.sampler import Floats

MAX_INPUTS = 2048
BATCH = 16


class Embedder:
    def __init__(self, name: str, files: ModelFiles, revision: str | None, dtype: str, device: str) -> None:
        self._vocabulary = files.vocabulary
        self.device, dtype = placement(device, dtype)
        with loading_weights(name):
            self._model = SentenceTransformer(
                name, device=str(self.device), revision=revision, model_kwargs={"dtype": dtype}
            )
        self.dtype = str(self._model.dtype).removeprefix("torch.")
        self.context: int = self._model.max_seq_length or 512
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="model")

    async def embed(self, request: EmbedRequest) -> Embeddings:
        if request.unmodelled:
            raise BadRequest(f"`{request.unmodelled[0]}` is not supported")
        texts = [each for each in request.inputs if isinstance(each, str)]
        if not len(request.inputs) == len(texts) <= MAX_INPUTS:
            raise BadRequest(f"`input` must be text, and {MAX_INPUTS} texts at most")
        loop, vectors, tokens = asyncio.get_running_loop(), [], 0
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            part, read = await loop.run_in_executor(self._thread, self._embed, batch, request.dimensions)
            vectors += part
            tokens += read
        return Embeddings(vectors, tokens)

    def _embed(self, texts: list[str], dimensions: int | None) -> tuple[list[Floats], int]:
        vectors = np.asarray(self._model.encode(texts, show_progress_bar=False), np.float64)
        if dimensions and dimensions > vectors.shape[1]:
            raise BadRequest(f"`dimensions` may be {vectors.shape[1]} at most")
        if dimensions:  # As OpenAI and vLLM shorten them.
            vectors = vectors[:, :dimensions] / np.linalg.norm(vectors[:, :dimensions], axis=1, keepdims=True)
        lengths = (len(self._vocabulary.encode(text, add_special_tokens=True)) for text in texts)
        return list(vectors), sum(min(length, self.context) for length in lengths)

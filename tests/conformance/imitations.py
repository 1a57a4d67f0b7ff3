"""Scripted stand-ins for the engines that need a GPU, written from their source.

Each refuses what its engine refuses, fills in its defaults and replies in its shapes. The text and the
numbers come from the bundled engine.
"""

import functools
import json
import sys
import types

import httpx

from backends.engines.transformers import CHAIN_FIELD, SCORE_PATH, unpack_scores
from tests.engines.programs import HOME
from tests.support.running import CHAT, SMOL
from tests.support.scripted import DONE, Scripted, event

COMPLETIONS = "/v1/completions"
JOINT = {"order": ["temperature", "top_p", "top_k", "min_p"], "repeats_prompt": False}
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")


class Refusal(Exception):
    pass


def require(holds, message):
    if not holds:
        raise Refusal(message)


def among(body, *names):
    return {name: body[name] for name in names if body.get(name) is not None}


@functools.cache
def _repeatable(url, body):
    return httpx.post(url, content=body, timeout=300).raise_for_status().content


class Imitation(Scripted):
    card = types.MappingProxyType({})
    refusal_status = 400

    def __init__(self, engine):
        self.engine = engine
        super().__init__(self._route, models=[{"id": SMOL, **self.card}])
        self.self_test = self._route

    def routes(self):
        return {CHAT: self.complete, COMPLETIONS: self.complete}

    def _route(self, seen, wire):
        body = seen.json if seen.body else {}
        if seen.target not in self.routes():
            return wire.reply({"detail": "Not Found"}, 404)
        try:
            reply = self.routes()[seen.target](body)
        except Refusal as refusal:
            return wire.reply({"error": str(refusal)}, self.refusal_status)
        if not body.get("stream"):
            return wire.reply(reply)
        for choice in reply["choices"]:
            choice["delta"] = choice.pop("message", None)
        return wire.stream([event(reply), DONE])

    def answer(self, body, **parameters):
        """The bundled engine's reply to the body's prompt."""
        asked = json.dumps(among(body, "messages", "prompt") | parameters, sort_keys=True)
        ask = _repeatable.__wrapped__ if parameters.get("temperature", 1) else _repeatable
        reply = json.loads(ask(self.engine + (CHAT if "messages" in body else COMPLETIONS), asked))
        del reply["system_fingerprint"]
        return reply

    def tokens(self, body):
        return json.loads(_repeatable(self.engine + "/tokenize", json.dumps(body)))["tokens"]

    def scores(self, tokens, start):
        """From `start` on: each token, its logprob, and the best others as (logprob, token)."""
        ask = {"model": SMOL, "prompt": tokens[:start], "answer": tokens[start:]}
        scores = unpack_scores(_repeatable(self.engine + SCORE_PATH, json.dumps(ask)))
        best = (
            zip(*row, strict=True) for row in zip(scores.logprobs.tolist(), scores.ids.tolist(), strict=True)
        )
        return list(zip(tokens[start:], scores.served.tolist(), map(list, best), strict=True))


def leave_the_stop_in(reply, body, finish_reason):
    for choice in reply["choices"]:
        if body.get("stop") and choice["finish_reason"] == "stop":
            holder, name = (choice["message"], "content") if "message" in choice else (choice, "text")
            holder[name] += body["stop"][0]
            choice["finish_reason"] = finish_reason
    return reply


class Hosted(Imitation):
    """Takes OpenAI's fields alone, and a key."""

    card = types.MappingProxyType({"owned_by": "system"})
    fields = (
        "temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias", "max_tokens", "stop",
        "n", "seed", "logprobs", "top_logprobs",
    )  # fmt: skip

    def _route(self, seen, wire):
        if seen.header("authorization") != "Bearer sk-test":
            return wire.reply({"error": {"message": "Incorrect API key"}}, 401)
        return super()._route(seen, wire)

    def complete(self, body):
        unknown = body.keys() - {*self.fields, "model", "messages", "prompt", "stream", "stream_options"}
        require(not unknown, f"Unrecognized request argument supplied: {unknown}")
        require("messages" in body or body.get("logprobs", 0) <= 5, "logprobs must be at most 5")
        return self.answer(body, **among(body, *self.fields))


class SGLang(Imitation):
    """Requests are checked by SGLang's own models."""

    card = types.MappingProxyType({"owned_by": "sglang", "root": SMOL, "max_model_len": 8192})

    def __init__(self, engine):
        # An empty package in its place, since the real one imports the whole runtime.
        sys.modules.setdefault("sglang", types.ModuleType("sglang")).__path__ = [str(HOME / "schemas/sglang")]
        super().__init__(engine)

    def routes(self):
        return super().routes() | {"/generate": self.generate, "/tokenize": self.tokenize}

    def complete(self, body):
        from sglang.srt.entrypoints.openai import protocol

        if "messages" in body:
            require(not (body.get("stream") and body.get("return_token_ids")), "ids cannot be streamed")
            request = protocol.ChatCompletionRequest.model_validate(body)
            native = request.to_sampling_params(request.stop or [], {})
        else:
            request = protocol.CompletionRequest.model_validate(body)
            native = among(dict(request), "temperature", "top_p", "top_k", "min_p", "stop", *PENALTIES)
        self.verify(native)
        heard = among(native, "temperature", "top_p", "top_k", "min_p", "stop", *PENALTIES)
        heard |= among(body, "max_tokens", "logprobs", "top_logprobs", "return_token_ids")
        reply = self.answer(body, **heard, **{CHAIN_FIELD: JOINT})
        for choice in reply["choices"] if "messages" in body else ():
            choice["response_token_ids"] = choice.pop("token_ids", None)
        return reply

    def verify(self, native):
        from sglang.srt.sampling.sampling_params import SamplingParams

        try:
            parameters = SamplingParams(**native)
            parameters.normalize(types.SimpleNamespace(encode=lambda text, **_: [*text.encode()]))
            parameters.verify(49152)
        except ValueError as error:
            raise Refusal(error) from error

    def generate(self, body):
        from sglang.srt.entrypoints.api_contract import generate_contract_error

        require(not (error := generate_contract_error(body)), error)
        self.verify(body["sampling_params"])
        tokens, start, count = body["input_ids"], body["logprob_start_len"], body["top_logprobs_num"]
        rows = self.scores(tokens, start + 1)
        served = [[None, tokens[start], None], *([logprob, token, None] for token, logprob, _ in rows)]
        best = [None, *([[*each, None] for each in others[:count]] for *_, others in rows)]
        return {"text": "", "meta_info": {"input_token_logprobs": served, "input_top_logprobs": best}}

    def tokenize(self, body):
        return {"tokens": self.tokens(body)}


class Tgi(Imitation):
    card = types.MappingProxyType({"owned_by": SMOL})
    refusal_status = 422

    def routes(self):
        return super().routes() | {
            "/info": lambda _: {"model_id": SMOL, "max_total_tokens": 8192},
            "/tokenize": lambda body: self.pieces({"prompt": body["inputs"]}),
            "/chat_tokenize": lambda body: {"tokenize_response": self.pieces(body)},
            "/generate": self.generate,
        }

    def complete(self, body):
        require(0 < body.get("top_p", 0.5) < 1, "`top_p` must be > 0.0 and < 1.0")
        require(isinstance(body.get("stop", []), list) and len(body.get("stop", [])) <= 4, "stop")
        require(body.get("top_logprobs", 0) <= 5, "`top_n_tokens` must be >= 0 and <= 5")
        require(body.get("seed", 0) >= 0 and not isinstance(body.get("logit_bias"), dict), "wrong type")
        heard = among(body, "temperature", "top_p", "max_tokens", "stop", "seed")
        if "messages" in body:
            heard |= among(body, "logprobs", "top_logprobs")
            heard["repetition_penalty"] = body.get("presence_penalty", -1) + 2
        else:
            heard |= among(body, "repetition_penalty")
        if heard.get("temperature") == 0 and "top_p" in heard:
            heard["temperature"] = 1
        reply = self.answer(body, **heard) | {"id": "", "system_fingerprint": "3.3.6-dev0-native"}
        return leave_the_stop_in(reply, body, "stop_sequence")

    def pieces(self, body):
        return [{"id": token, "text": ""} for token in self.tokens(body)]

    def generate(self, body):
        require(body["parameters"]["max_new_tokens"] > 0, "`max_new_tokens` must be strictly positive")
        tokens = self.tokens({"prompt": body["inputs"]})
        rows = [(tokens[0], None, None), *self.scores(tokens, 1)]
        prefill = [{"id": token, "text": "", "logprob": logprob} for token, logprob, _ in rows]
        return {"generated_text": "", "details": {"prefill": prefill}}


class LightLLM(Imitation):
    """As of August 2026, with --enable_prompt_logprobs."""

    card = types.MappingProxyType({"owned_by": "lightllm", "max_model_len": 8192})

    def routes(self):
        flags = {"enable_prompt_logprobs": True}
        return super().routes() | {"/get_server_info": lambda _: flags, "/generate": self.generate}

    def complete(self, body):
        require(body.get("top_k", -1) == -1 or body["top_k"] >= 1, "top_k must be -1 or at least 1")
        require(body.get("repetition_penalty", 1) >= 1, "repetition_penalty must be at least 1")
        require(min(body.get(name, 0) for name in PENALTIES) >= 0, "penalties must be at least 0")
        require(body.get("logit_bias") is None, "logit_bias is not supported")
        heard = among(body, "temperature", "top_p", "top_k", "max_tokens", "stop", *PENALTIES)
        return leave_the_stop_in(self.answer(body, **heard, **{CHAIN_FIELD: JOINT}), body, "stop")

    def generate(self, body):
        require(body["parameters"]["disable_prompt_cache"], "cached positions get no logprobs")
        count = body["parameters"]["prompt_logprobs"]
        rows = (
            {token: {"logprob": logprob} for logprob, token in (best[:count] or [(own, served)])}
            for served, own, best in self.scores(body["inputs"], 1)
        )
        return {"generated_text": [""], "prompt_logprobs": [None, *rows]}


class OldLightLLM(LightLLM):
    """As of July 2025: it lists no models, and has defaults of its own."""

    def __init__(self, engine):
        super().__init__(engine)
        self.models = []

    def routes(self):
        return {CHAT: self.complete, COMPLETIONS: self.complete}

    def complete(self, body):
        greedy = "prompt" in body and not body.get("do_sample")
        return super().complete({"max_tokens": 16} | body | ({"temperature": 0} if greedy else {}))


class TensorRTLLM(Imitation):
    card = types.MappingProxyType({"owned_by": "tensorrt_llm"})
    drawing = ("temperature", "top_p", "top_k", "min_p", "max_tokens", "min_tokens", "stop", "n", *PENALTIES)
    others = frozenset(
        {"model", "seed", "best_of", "logit_bias", "user", "stream", "stream_options", "response_format"}
        | {"lora_request", "length_penalty", "use_beam_search", "ignore_eos", "stop_token_ids", "logprobs"}
        | {"add_special_tokens"}
    )
    of_a_chat = frozenset({"messages", "top_logprobs", "tools", "tool_choice", "chat_template_kwargs"})

    def complete(self, body):
        unknown = (
            body.keys() - self.drawing - self.others - (self.of_a_chat if "messages" in body else {"prompt"})
        )
        require(not unknown, f"Extra inputs are not permitted: {unknown}")
        require(body.get("top_k", 0) >= 0, "require top_k >= 0")
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        require(body.get("logprobs") or "top_logprobs" not in body, "top_logprobs needs logprobs")
        require("messages" in body or not body.get("logprobs"), "logprobs is not supported")
        heard = among(body, *self.drawing, "logprobs", "top_logprobs")
        return self.answer(body, **heard, **{CHAIN_FIELD: {"penalty_window": 2**31 - 1}})


class OpenLLM(Imitation):
    """Version 0.4.44, with a Llama model's defaults."""

    card = types.MappingProxyType({"owned_by": "na", "id": SMOL.replace("/", "--")})
    refusal_status = 500
    defaults = types.MappingProxyType(
        {"max_new_tokens": 128, "temperature": 0.6, "top_p": 0.9, "top_k": 12, "presence_penalty": 0.5}
    )

    def __init__(self, engine, files):
        self.files = files
        super().__init__(engine)

    def routes(self):
        return super().routes() | {
            "/v1/generate": self.generate,
            "/v1/helpers/messages": lambda b: self.files.render(b).encode(),
        }

    def complete(self, body):
        return self.answer(body, **among(self.defaults | body, "temperature", "top_p", "max_tokens"))

    def generate(self, body):
        require(body.keys() <= {"prompt", "llm_config", "stop", "adapter_name"}, "unexpected keyword")
        config = self.defaults | body["llm_config"]
        require(0 <= config["temperature"] <= 1 and config["top_k"], "out of range")
        heard = among(config, "temperature", "top_p", "top_k", *PENALTIES) | among(body, "stop")
        (choice,) = self.answer(body, **heard, max_tokens=config["max_new_tokens"])["choices"]
        return {"outputs": [choice], "prompt_token_ids": self.tokens(among(body, "prompt"))}

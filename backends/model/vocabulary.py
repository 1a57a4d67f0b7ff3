"""Text to tokens and back, exactly as `tokenizer.json` says.

transformers' tokenizer classes rebuild parts of that file from their own code, and then split some
texts differently. The file is what the model was trained with, so it is the truth here.
"""

import itertools
import re
from collections.abc import Callable, Iterable

import msgspec
from tokenizers import Tokenizer


class Vocabulary:
    def __init__(self, tokenizer_json: str) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        to_bytes = _piece_reader(tokenizer_json)
        self._pieces = {
            token: name.encode() if token in added else to_bytes(name)
            for name, token in self._tokenizer.get_vocab().items()
        }
        # Where a letter has both a token and a fallback byte, models write the token, whose id is higher.
        self._ids = {piece: token for token, piece in sorted(self._pieces.items())}
        self.special_ids = frozenset(token for token, entry in added.items() if entry.special)

    def piece(self, token: int) -> bytes:
        """A token's bytes. The unused ids that pad an output layer have none."""
        return self._pieces.get(token, b"")

    def pieces(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self._pieces.get, tokens, itertools.repeat(b"")))

    def id_of(self, piece: bytes) -> int | None:
        return self._ids.get(piece)

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        (encoding,) = self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        ids: list[int] = encoding.ids
        return ids

    def encode_continuation(self, text: bytes) -> list[int]:
        """Tokens for bytes that follow other tokens, and so may begin or end inside a character."""
        tokens: list[int] = []
        for index, run in enumerate(re.split("([\udc80-\udcff]+)", text.decode(errors="surrogateescape"))):
            if index % 2:
                tokens += self._encode_stray_bytes(run.encode(errors="surrogateescape"))
            elif run:
                tokens += self._encode_without_prefix_space(run)
        return tokens

    def _encode_without_prefix_space(self, text: str) -> list[int]:
        tokens = self.encode(text)
        if self.pieces(tokens) == text.encode():
            return tokens
        # SentencePiece puts a space before a text. A line break in front takes it, and is cut off again.
        anchor, anchored = self.encode("\n"), self.encode("\n" + text)
        return anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else tokens

    def _encode_stray_bytes(self, stray: bytes) -> list[int]:
        pieces = [stray] if stray in self._ids else [bytes([byte]) for byte in stray]
        return [self._ids[piece] for piece in pieces if piece in self._ids]


class _Decoder(msgspec.Struct):
    type: str = ""
    decoders: list["_Decoder"] = []


class _TokenizerFile(msgspec.Struct):
    decoder: _Decoder | None = None


def _piece_reader(tokenizer_json: str) -> Callable[[str], bytes]:
    decoder = msgspec.json.decode(tokenizer_json, type=_TokenizerFile).decoder or _Decoder()
    if all(step.type != "ByteLevel" for step in (decoder, *decoder.decoders)):
        return _sentencepiece_bytes
    # Byte-level BPE writes a visible Latin-1 byte as itself, and the others as U+0100 onwards, in order.
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    table = {0x100 + index: byte for index, byte in enumerate(hidden)}
    return lambda name: name.translate(table).encode("latin-1", errors="replace")


def _sentencepiece_bytes(name: str) -> bytes:
    if fallback := re.fullmatch(r"<0x([0-9A-F]{2})>", name):
        return bytes.fromhex(fallback[1])
    return name.replace("\u2581", " ").encode()

"""The part of a JSON answer that its grammar left to the model: the inside of its string values."""

import itertools
import json
import re

import numpy as np

from backends.model.vocabulary import Vocabulary
from backends.request import Json
from proxy.compare.expectation import Scored

_STRING = re.compile(rb'"((?:[^"\\]|\\.)*)(?:"(\s*:)?|$)')
_STRUCTURAL = re.compile(rb'["\\\x00-\x1f]|^$')
_RESTRICTS_STRINGS = re.compile(r'"(pattern|format|maxLength)":\s*["\d]')


def leaves_text_free(schema: Json | None) -> bool:
    return not _RESTRICTS_STRINGS.search(json.dumps(schema))


def within_strings(scored: Scored, schema: Json | None, vocabulary: Vocabulary) -> Scored:
    """There the grammar allows every token that has no quote, backslash or control character in it."""
    pieces = [vocabulary.piece(token) for token in scored.served.tokens]
    text, named = b"".join(pieces), json.dumps(schema, ensure_ascii=False).encode()
    free = np.zeros(len(text) + 1, dtype=np.bool_)
    for match in _STRING.finditer(text):
        # Keys and the values that the schema lists are forced. So may be a last string that was cut off.
        if not match[2] and b'"' + match[1] not in named and b"\\" not in match[1]:
            free[match.start(1) : match.end(1)] = True
    starts = [0, *itertools.accumulate(map(len, pieces))][:-1]
    return scored.restricted(scored.spelled_without(_STRUCTURAL, vocabulary), free[starts])

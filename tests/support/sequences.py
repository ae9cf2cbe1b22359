"""Sequences that last across calls, for tests of reuse and of several replies at once."""

import ctypes
from contextlib import ExitStack
from ctypes import POINTER, byref
from dataclasses import dataclass, field

import numpy as np

from support.library import PART_KINDS, Handle, Piece, Sampling, call, create


@dataclass(frozen=True)
class Drawn:
    """A copy of an hr_piece. Two are equal if a caller would see the same reply."""

    token: int
    finish: int
    text: str
    logprob: float
    seed: int = field(compare=False)
    cached_tokens: int = field(compare=False)
    parts: tuple = ()  # pairs of a kind's name and a text
    top: tuple = ()  # pairs of a token and its log probability
    stop: int = 0
    is_prompt: bool = False


def copy_piece(piece):
    parts, part = [], piece.parts
    while part:
        parts.append((PART_KINDS[part[0].kind], ctypes.string_at(part[0].text, part[0].length).decode()))
        part = part[0].next
    top = tuple((entry.token, entry.logprob) for entry in piece.top[: piece.top_count])
    text = ctypes.string_at(piece.text, piece.length).decode()
    start = piece.token, piece.finish, text, piece.logprob, piece.seed, piece.cached_tokens
    return Drawn(*start, tuple(parts), top, piece.stop, piece.is_prompt)


class Sequence(Handle):
    def __init__(self, model):
        super().__init__(create("hr_sequence_open", model.handle), "hr_sequence_close")
        self.vocabulary = model.info.vocabulary

    def start(self, tokens, sampling):
        call("hr_sequence_start", self.handle, np.array(tokens, np.int32), len(tokens), sampling)

    def pieces(self, function="hr_sequence_next"):
        """The rest of the reply; or, with hr_sequence_poll, what is ready of it."""
        pieces, pointer = [], POINTER(Piece)()
        while True:
            call(function, self.handle, byref(pointer))
            if not pointer:
                return pieces
            pieces.append(copy_piece(pointer.contents))

    def reply(self, tokens, sampling):
        self.start(tokens, sampling)
        return self.pieces()

    def logits(self, tokens, rows):
        logits = np.empty((rows, self.vocabulary), np.float32)
        call("hr_sequence_logits", self.handle, np.array(tokens, np.int32), len(tokens), rows, logits)
        return logits


def replies_together(model, requests):
    """Starts a sequence for each pair of tokens and sampling, all at once, and gives the pieces of each."""
    with ExitStack() as stack:
        sequences = [stack.enter_context(Sequence(model)) for _ in requests]
        for sequence, request in zip(sequences, requests, strict=True):
            sequence.start(*request)
        return [sequence.pieces() for sequence in sequences]


def tokens_of(pieces):
    return [piece.token for piece in pieces]


def default_sampling(model):
    sampling = Sampling()
    call("hr_model_sampling", model.handle, sampling)
    return sampling

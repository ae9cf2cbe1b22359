"""Replies that share a model's steps. All here runs on the engine's thread."""

import ctypes
from collections import deque
from ctypes import POINTER, byref, c_int32, c_size_t, c_void_p

from . import _c
from ._c import brief, library
from ._engine import Job
from ._errors import ArgumentError, Error
from ._reply import Gatherer, Piece

PARALLEL = 64  # replies in progress, as in the server
KEPT = 16  # finished replies that stay open, so that their texts are reused
AHEAD = 32  # steps that a stream may be ahead of its reader before it stops asking for more


class Generation(Job):
    """`prompts` are texts or tokens, or with `is_chat` requests in JSON. `demands` are the JSON for a form."""

    def __init__(
        self, prompts: list[bytes | list[int]], is_chat: bool, demands: bytes | None, sampling: _c.hr_sampling
    ) -> None:
        super().__init__()
        self.prompts, self.is_chat, self.demands, self.sampling = prompts, is_chat, demands, sampling
        self.waiting: deque[Gatherer] = deque()
        self.running: list[tuple[c_void_p, Gatherer]] = []


class Writer:
    """Each result of a job is the list of its pieces from one step. The first is empty, and says that it has begun."""

    def __init__(self, model: c_void_p, info: _c.hr_model_info, own_template: c_void_p | None) -> None:
        self.model, self.info, self.own_template = model, info, own_template
        self.tokenizer = c_void_p(library.hr_model_tokenizer(self.model))
        self.jobs: list[Generation] = []
        self.kept: deque[c_void_p] = deque()

    def close(self) -> None:
        while self.jobs:
            self.drop(self.jobs[0])
        while self.kept:
            library.hr_sequence_close(self.kept.pop())

    # Prompts

    def template(self) -> c_void_p:
        return self.own_template or _c.create(library.hr_model_template, self.model)

    def render(self, request: bytes) -> bytes:
        prompt = _c.create(library.hr_prompt_from_request, None, self.template(), request, len(request))
        try:
            length = c_size_t()
            return ctypes.string_at(library.hr_prompt_text(prompt, byref(length)), length.value)
        finally:
            library.hr_prompt_destroy(prompt)

    def tokenize(self, text: bytes, is_chat: bool) -> list[int]:
        if len(text) >= _c.HUGE:  # a template may leave much of a request out, so only what it writes counts
            _c.refuse_overlong(self.tokenizer, "the prompt", self.render(text) if is_chat else text, self.info.context)
        if is_chat:
            prompt = _c.create(library.hr_prompt_from_request, self.tokenizer, self.template(), text, len(text))
        else:
            flags = ctypes.c_uint(_c.HR_ADD_SPECIAL | _c.HR_PARSE_SPECIAL)
            prompt = _c.create(library.hr_prompt_from_text, self.tokenizer, text, len(text), flags)
        count = c_size_t()
        tokens: list[int] = library.hr_prompt_tokens(prompt, byref(count))[: count.value]
        library.hr_prompt_destroy(prompt)
        return tokens

    def read_prompts(self, job: Generation) -> None:
        """The library would find these faults only as each reply starts, which in a large batch is late."""
        for index, prompt in enumerate(job.prompts):
            if job.is_cancelled:
                return
            try:
                tokens = self.tokenize(prompt, job.is_chat) if isinstance(prompt, bytes) else prompt
                if not tokens:
                    raise ArgumentError("the prompt has no tokens to go on from; give some text")
                if len(tokens) > self.info.context:
                    sizes = f"the prompt has {len(tokens)} tokens, and the context holds {self.info.context}"
                    raise Error(f"{sizes}; shorten it", "limit")
            except Error as error:
                raise type(error)(f"prompt {index}: " * (len(job.prompts) > 1) + str(error), error.kind) from None
            job.waiting.append(Gatherer(index, tokens, job.sampling))

    # Jobs

    def add(self, job: Generation) -> None:
        self.jobs.append(job)
        try:
            if job.demands is not None:
                chat = self.template() if job.is_chat else None
                form = _c.create(
                    library.hr_reply_form_from_request, self.tokenizer, chat, job.demands, len(job.demands)
                )
                job.sampling.form = form
            self.read_prompts(job)
            if job.waiting and self.room() > 0:  # so that a stream's faulty option is raised by its call
                self.start(job)
            job.results.put([])
        except Exception as error:
            self.drop(job)
            job.end(error)

    def drop(self, job: Generation) -> None:
        self.jobs.remove(job)
        while job.running:
            self.keep(job.running.pop()[0])
        library.hr_reply_form_destroy(c_void_p(job.sampling.form))

    def keep(self, sequence: c_void_p) -> None:
        brief.hr_sequence_stop(sequence)
        self.kept.append(sequence)
        if len(self.kept) > KEPT:
            brief.hr_sequence_close(self.kept.popleft())

    def room(self) -> int:
        return PARALLEL - sum(len(job.running) for job in self.jobs)

    def start(self, job: Generation) -> None:
        reply = job.waiting.popleft()
        sequence = _c.create(brief.hr_sequence_open, self.model)
        job.running.append((sequence, reply))
        _c.call(brief.hr_sequence_start, sequence, _c.array(c_int32, reply.prompt), len(reply.prompt), job.sampling)

    def admit(self) -> None:
        """A place goes to the job that has the fewest, so a large batch shuts nobody out."""
        while (waiting := [job for job in self.jobs if job.waiting]) and self.room() > 0:
            job = min(waiting, key=lambda job: len(job.running))
            try:
                self.start(job)
            except Exception as error:
                self.drop(job)
                job.end(error)

    # Steps

    def is_needed(self) -> bool:
        return any(job.is_cancelled or job.results.qsize() < AHEAD for job in self.jobs)

    def step(self) -> None:
        for job in [job for job in self.jobs if job.is_cancelled]:
            self.drop(job)
        self.admit()
        library.hr_model_step(self.model, None)  # each sequence that it fails says so when it is polled
        for job in list(self.jobs):
            failure = None
            try:
                self.poll(job)
            except Exception as error:
                failure = error
            if failure or not (job.running or job.waiting):
                self.drop(job)
                job.end(failure)

    def poll(self, job: Generation) -> None:
        pieces: list[Piece] = []
        piece = POINTER(_c.hr_piece)()
        try:
            for sequence, reply in list(job.running):
                while True:
                    _c.call(brief.hr_sequence_poll, sequence, byref(piece))
                    if not piece:
                        break
                    pieces.append(reply.add(piece.contents))
                    if pieces[-1].reply:
                        job.running.remove((sequence, reply))
                        self.keep(sequence)
                        break
        finally:
            if pieces:
                job.results.put(pieces)

"""Texts to embed or score, which share a model's steps. All here runs on the engine's thread."""

from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_void_p
from typing import Any

import numpy as np

from . import _c
from ._c import library
from ._engine import Job
from ._errors import Error

JOINED = 256  # the most texts in calls that run as one. A small call would otherwise wait for a large one to end


class Embedding(Job):
    """With a `query`, the texts are scored. `options` are fields of hr_embed_options."""

    def __init__(self, texts: list[bytes], query: bytes | None, options: dict[str, Any]) -> None:
        super().__init__()
        self.texts, self.query, self.options = texts, query, options


class Embedder:
    """A job's one result is an array with a row for each text."""

    def __init__(self, model: c_void_p, info: _c.hr_model_info, is_closing: Callable[[], bool]) -> None:
        self.model, self.info, self.is_closing = model, info, is_closing
        self.tokenizer = c_void_p(library.hr_model_tokenizer(model))
        self.jobs: list[Embedding] = []

    def add(self, job: Embedding) -> None:
        try:
            if not job.options["truncate"]:
                self.refuse_overlong(job)
            self.jobs.append(job)
        except Error as error:
            job.end(error)

    def refuse_overlong(self, job: Embedding) -> None:
        if job.query is not None and len(job.query) >= _c.HUGE:
            _c.refuse_overlong(self.tokenizer, "the query", job.query, self.info.context)
        for number, text in enumerate(job.texts, 1):
            if len(text) >= _c.HUGE:
                _c.refuse_overlong(self.tokenizer, f"text {number} of {len(job.texts)}", text, self.info.context)

    def is_needed(self) -> bool:
        return bool(self.jobs)

    def step(self) -> None:
        group = [first := self.jobs.pop(0)]
        count = len(first.texts)
        for job in list(self.jobs):
            if (job.query, job.options) == (first.query, first.options) and count + len(job.texts) <= JOINED:
                self.jobs.remove(job)
                group.append(job)
                count += len(job.texts)
        self.run(group)

    def run(self, group: list[Embedding]) -> None:
        try:
            rows = self.compute(group)
        except Exception as error:
            if len(group) == 1:
                if not self.is_closing():  # the engine says that itself
                    group[0].end(error)
            else:  # one job's fault, or its leaving, is not the others'
                for job in group:
                    self.run([job])
            return
        for job in group:
            job.results.put(rows[: len(job.texts)])
            job.end()
            rows = rows[len(job.texts) :]

    def compute(self, group: list[Embedding]) -> Any:
        texts, query = [text for job in group for text in job.texts], group[0].query
        goes_on = _c.Progress(lambda *_: not (self.is_closing() or any(job.is_cancelled for job in group)))
        options = _c.hr_embed_options(**group[0].options, progress=goes_on)
        rows = np.empty((len(texts), self.info.result_size), np.float32)
        rest = _c.array(c_char_p, texts), _c.array(c_size_t, map(len, texts)), len(texts), options
        if query is None:
            _c.call(library.hr_embed, self.model, *rest, c_void_p(rows.ctypes.data))
        else:
            _c.call(library.hr_rerank, self.model, query, len(query), *rest, c_void_p(rows.ctypes.data))
        return rows

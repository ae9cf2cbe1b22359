"""The device starts a decode step before it is asked to. That does no harm when the caller wants something else."""

import pytest
from support.faithful import assert_same_bits
from support.gpu import GPU
from support.library import Model, Sampling, call, library
from support.sequences import Sequence, tokens_of
from support.tiny_models import random_tokens

pytestmark = pytest.mark.gpu
PAGE, WINDOW, STEPS = 64, 40, 4
# The lengths at which a reply is interrupted: round the end of a page, and where a window fills and leaves a page.
LENGTHS = [edge + offset for edge in (WINDOW, PAGE, PAGE + WINDOW) for offset in range(-1, 3)] + [2 * PAGE]
MODELS = {
    "mistral": ("exact", {"sliding_window": WINDOW}),
    "gemma3": ("fast", {"sliding_window": WINDOW, "num_hidden_layers": 2, "sliding_window_pattern": 2}),
    "qwen35": ("fast", {}),  # a step that runs ahead overwrites a page of its state
}
GREEDY, SAMPLED = {"ignore_end": True}, {"ignore_end": True, "temperature": 1.2, "top_k": 50, "seed": 5}


def changed(text):
    return [*text[:-1], 4 if text[-1] != 4 else 5]


# What becomes of the first sequence, and the text that a second one starts. A function gives a new text from the old.
INTERRUPTIONS = {
    "none": ("goes on", None),
    "restart": (list, None),
    "restart with other options": ("other options", None),
    "change the last token": (changed, None),
    "append": (lambda text: [*text, 7, 8], None),
    "rewind by one": (lambda text: text[:-1], None),
    "rewind into the prompt": (lambda text: changed(text[:-9]), None),
    "share all": ("goes on", list),
    "share and differ": ("goes on", changed),
    "share a prefix": ("goes on", lambda text: changed(text[:-2])),
    "add a stranger": ("goes on", lambda text: [9]),
    "stop and share": ("stops", lambda text: [*text, 7]),
    "close and reuse the pages": ("closes", lambda text: text[::-1]),
}


def step(model):
    for _ in range(STEPS):
        call("hr_model_step", model.handle)


def interrupt(first, second, text, options, interruption):
    """Gives each sequence that then runs, with its text and options."""
    fate, second_text = INTERRUPTIONS[interruption]
    running = []
    if fate == "goes on":
        running.append((first, text, options))
    elif fate == "stops":
        library().hr_sequence_stop(first.handle)
    elif fate == "closes":
        first.close()
    else:
        restart = (text, SAMPLED | {"seed": 6}) if fate == "other options" else (fate(text), options)
        first.start(restart[0], Sampling(**restart[1]))
        running.append((first, *restart))
    if second_text:
        second.start(second_text(text), Sampling(**options))
        running.append((second, second_text(text), options))
    return running


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_an_interrupted_reply_is_that_of_a_lone_run(tiny_model, name, interruption):
    precision, settings = MODELS[name]
    path = tiny_model(name, **settings)
    with Model(path, GPU, precision) as model, Model(path, GPU, precision) as lone:
        for i, length in enumerate(LENGTHS):
            options = SAMPLED if (i + (name == "gemma3")) % 2 else GREEDY
            prompt = random_tokens(length - STEPS, f"text {length}")
            with Sequence(model) as first, Sequence(model) as second:
                first.start(prompt, Sampling(**options))
                step(model)
                text = prompt + tokens_of(first.pieces("hr_sequence_poll"))
                running = interrupt(first, second, text, options, interruption)
                step(model)
                replies = [tokens_of(sequence.pieces("hr_sequence_poll")) for sequence, _, _ in running]
                for (sequence, start, own), reply in zip(running, replies, strict=True):
                    # A recurrent model may read its prompt in two steps. With `logprobs` nothing runs ahead.
                    assert len(reply) in ((STEPS - 1, STEPS) if name == "qwen35" else (STEPS,))
                    assert reply == lone.generate(start, max_tokens=len(reply), logprobs=True, **own), length
                    # This reads the cache that the reply left, and shows damage too small to change a token.
                    assert_same_bits(sequence.logits(start + reply, 1), lone.logits(start + reply, 1))

"""Fixtures for driving the command as a script does, and as a person at a terminal does."""

import contextlib
import fcntl
import json
import os
import re
import select
import struct
import subprocess
import termios
import time

import pytest
from support import BUILD, tiny_models, tiny_tokenizers
from tokenizers import Tokenizer

PATIENCE = 60  # seconds; only a failing test waits this long


class Terminal:
    """The command on a pseudo-terminal of its own, so that Ctrl-C is a real signal."""

    def __init__(self, args, env):
        self.keyboard, screen = os.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self.process = subprocess.Popen(
            [BUILD / "headrace", *map(str, args)],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env=os.environ | {"TERM": "xterm"} | env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)
        self.unread = b""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read(self, deadline):
        """Gives False once the command has ended."""
        assert select.select([self.keyboard], [], [], max(0, deadline - time.monotonic()))[0], self.unread[-2000:]
        with contextlib.suppress(OSError):
            chunk = os.read(self.keyboard, 1 << 16)
            self.unread += chunk
            return bool(chunk)
        return False

    def expect(self, pattern, pressing=""):
        """Waits for a regular expression, and gives its match. The next wait starts after it."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern.encode(), self.unread)):
            while pressing and time.monotonic() < deadline and not select.select([self.keyboard], [], [], 0.1)[0]:
                self.type(pressing)
            assert self.read(deadline), self.unread[-2000:]
        self.unread = self.unread[match.end() :]
        return match

    def finish(self):
        """Gives the exit status and the rest of the screen."""
        deadline = time.monotonic() + PATIENCE
        while self.read(deadline):
            pass
        return self.process.wait(), self.unread.decode()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **env: stack.enter_context(contextlib.closing(Terminal(args, env)))


@pytest.fixture
def spawn():
    """Starts the command on pipes, and ends it with the test."""
    with contextlib.ExitStack() as stack:

        def start(*args, **streams):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen([BUILD / "headrace", *map(str, args)], **pipes | streams))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def result(headrace):
    """Runs a command with --json, and gives the object."""
    return lambda *args, **options: json.loads(headrace(*args, "--json", **options).stdout)


@pytest.fixture(scope="session")
def model(tiny_model):
    """It has a chat template, a byte-level tokenizer and a context of 512."""
    return tiny_model("llama")


@pytest.fixture(scope="session")
def endless_model(tiny_model):
    """No test is slow enough to let it fill its context."""
    return tiny_model("llama", max_position_embeddings=1 << 20)


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    """It has no chat template."""
    folder = tiny_models.write(tmp_path_factory.mktemp("base"), "gpt2")
    tiny_tokenizers.write(folder, tiny_tokenizers.byte_level, chat_template=None)
    return folder


@pytest.fixture(scope="session")
def tokenizer(model):
    """The model's tokenizer, as the `tokenizers` package reads it."""
    return Tokenizer.from_file(str(model / "tokenizer.json"))


@pytest.fixture(scope="session")
def always(tokenizer):
    """Gives the options that make the model write one token over and over."""

    def options(text):
        (token,) = tokenizer.encode(text).ids
        return "--logit-bias", f"{token}=1000"

    return options


SAVED_FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
}


@pytest.fixture(params=SAVED_FORMS)
def saved(request):
    """Encodes a text as some other editor would."""
    return SAVED_FORMS[request.param]

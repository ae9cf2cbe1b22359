"""Makes chosen calls of a program fail, through the libraries that tests/faults/ builds."""

import ctypes
import itertools
import mmap
import os
import re
import subprocess

from support import BUILD

SANITIZED = "UBSAN_OPTIONS" in os.environ
FOR_EVER = 2**62
SMALL = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
# The sweeps that start a program or send a request for each call take so many at a step.
STRIDE = 1 if os.environ.get("HEADRACE_FAULTS_ALL") else 29 if SANITIZED else 7


class Trigger(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("calls", "first", "last", "failures", "signal")]


class Faults:
    """`kind` is "memory" or "disk". A program that is started with `env` can be steered while it runs."""

    def __init__(self, folder, kind, **env):
        path = folder / "trigger"
        path.write_bytes(bytes(Trigger()))
        with path.open("r+b") as file:
            self.trigger = Trigger.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = env | {
            "FAULT_FILE": str(path),
            "LD_PRELOAD": str(BUILD / f"tests/faults/libfailing_{kind}.so"),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }

    @property
    def calls(self):
        return self.trigger.calls

    @property
    def struck(self):
        return self.trigger.failures > 0

    def arm(self, call, onward=False, stop=0):
        """Counts from now. That call fails, and if `onward` all that follow. With `stop`, it raises that signal."""
        self.disarm()
        self.trigger.calls, self.trigger.failures, self.trigger.first, self.trigger.signal = 0, 0, call, stop
        self.trigger.last = FOR_EVER if onward else call

    def disarm(self):
        self.trigger.last = 0

    def each(self, command, stdin=b"", stride=1, status=0, **how):
        """Runs a command once for each of its calls, and gives the finished processes. Unharmed, it has `status`."""
        for call in itertools.count(1, stride):
            self.arm(call, **how)
            done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | self.env, timeout=120)
            if not self.struck:
                assert done.returncode == status, done.stderr
                return
            yield done

    def assert_each_is_named_or_harmless(self, command, expected, causes, stdin=b""):
        """Each run prints `expected`, or exits with 1 and a message that matches `causes`. Some do the latter."""
        refusals = 0
        for done in self.each(command, stdin, STRIDE):
            refused = done.returncode == 1 and re.search(rb"^headrace: .*(%s)" % causes, done.stderr, re.MULTILINE)
            assert refused or (done.returncode, done.stdout) == (0, expected), done.stderr
            refusals += bool(refused)
        assert refusals > 0

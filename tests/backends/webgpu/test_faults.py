"""Failed allocations on the host. Only the command's own fail, since wgpu ends the process on one of its own."""

from support import BUILD
from support.faults import SMALL, STRIDE, Faults


def test_a_failed_allocation_is_named(headrace, tiny_gguf, tmp_path):
    words = [
        "run",
        tiny_gguf("llama", "q8_0", **SMALL),
        "--raw",
        "-p",
        "a",
        "-n",
        "2",
        "--temp",
        "0",
        "--device",
        "webgpu",
    ]
    expected, refusals = headrace(*words).stdout, 0
    for done in Faults(tmp_path, "memory", FAULT_OWN_CALLS="1").each([BUILD / "headrace", *words], stride=STRIDE):
        refused = done.returncode == 1 and b"memory" in done.stderr
        assert refused or (done.returncode, done.stdout) == (0, expected), done.stderr
        refusals += refused
    assert refusals > 0

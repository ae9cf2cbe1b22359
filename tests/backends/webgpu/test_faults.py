"""Failed allocations on the host. Only the command's own fail, since wgpu ends the process on one of its own."""

from support import BUILD
from support.faults import SMALL, Faults


def test_a_failed_allocation_is_named(headrace, tiny_gguf, tmp_path):
    options = ["--raw", "-p", "a", "-n", "2", "--temp", "0", "--device", "webgpu"]
    words = ["run", tiny_gguf("llama", "q8_0", **SMALL), *options]
    faults = Faults(tmp_path, "memory", FAULT_OWN_CALLS="1")
    faults.assert_each_is_named_or_harmless([BUILD / "headrace", *words], headrace(*words).stdout, b"memory")

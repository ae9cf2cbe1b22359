"""Finding the library and an adapter, what `auto` takes, and drivers that fail."""

import json
import subprocess

import numpy as np
import pytest
from support import BUILD, webgpu
from support.library import Handle, HeadraceError, call, create
from support.operators import Device


@pytest.fixture
def entry(headrace):
    def find(**env):
        devices = json.loads(headrace("devices", "--json", env=env).stdout)["devices"]
        return next(device for device in devices if device["name"] == "webgpu")

    return find


@pytest.fixture
def run(headrace, tiny_model):
    def reply(*options, status=0, **env):
        options = ["--raw", "-p", "a", "-n", 8, "--temperature", 0, "--precision", "exact", "--json", *options]
        done = headrace("run", tiny_model(), *options, status=status, env=env)
        return json.loads(done.stdout) if status == 0 else None, done.stderr.decode()

    return reply


@pytest.fixture
def gpu(tmp_path):
    return webgpu.posing_as_a_gpu(BUILD / "tests/libfaulty_driver.so", tmp_path)


def test_without_the_library_devices_says_how_to_get_it(entry, run, tmp_path):
    env = {"HEADRACE_WGPU_LIBRARY": "", "XDG_DATA_HOME": str(tmp_path)}
    found = entry(**env)
    if "not installed" not in found["description"]:
        pytest.skip("the system has a wgpu-native of its own")
    assert not found["usable"] and "make webgpu" in found["description"]
    assert "make webgpu" in run("--device", "webgpu", status=1, **env)[1]
    reply, notes = run(**env)
    assert reply["device"] == "cpu" and "GPU" not in notes


def test_the_library_is_found_where_make_puts_it(entry, tmp_path):
    folder = tmp_path / ".local/share/headrace"
    folder.mkdir(parents=True)
    (folder / "libwgpu_native.so").symlink_to(webgpu.lavapipe()["HEADRACE_WGPU_LIBRARY"])
    assert entry(HEADRACE_WGPU_LIBRARY="", XDG_DATA_HOME="", HOME=str(tmp_path))["usable"]
    assert entry(HEADRACE_WGPU_LIBRARY="", XDG_DATA_HOME=str(folder.parent))["usable"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot load wgpu-native"),
        ("int other;", "is not wgpu-native"),
        ("unsigned wgpuGetVersion(void) { return 27 << 24; }", "is release 27 of wgpu-native"),
        ("unsigned wgpuGetVersion(void) { return 29 << 24; }", "lacks wgpuCreateInstance"),
    ],
)
def test_another_library_is_refused_before_it_is_called(entry, tmp_path, source, message):
    if source:
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "other.so"], input=source.encode(), check=True)
    found = entry(HEADRACE_WGPU_LIBRARY=str(tmp_path / "other.so"))
    assert not found["usable"] and message in found["description"]


def test_devices_describes_the_adapter_and_its_settings(entry):
    assert "software, through Vulkan, with subgroups" in entry()["description"]
    chosen = entry(HEADRACE_WEBGPU="no-subgroups,default-limits,one-product")["description"]
    assert chosen.endswith("without subgroups, bindings of 128 MiB, one product kernel")
    assert 'HEADRACE_WEBGPU has "fast"' in entry(HEADRACE_WEBGPU="no-subgroups,fast")["description"]
    assert "found no adapter" in entry(VK_ICD_FILENAMES="/dev/null")["description"]


def test_what_the_device_lacks_is_refused_by_name(run):
    assert "there is no webgpu:1" in run("--device", "webgpu:1", status=1)[1]
    assert "keeps its KV cache only in f32" in run("--device", "webgpu", "--kv", "q8", status=1)[1]
    with Device("webgpu") as device, pytest.raises(HeadraceError, match="hr_buffer_create"):
        create("hr_buffer_wrap", device.handle, np.zeros(4, np.float32), 16)


def test_a_buffer_is_written_and_read_at_any_byte():
    generator = np.random.default_rng(1)
    wanted = np.zeros(61, np.uint8)
    with Device("webgpu") as device, Handle(create("hr_buffer_create", device.handle, 61), "hr_buffer_destroy") as made:
        for _ in range(40):
            first, end = sorted(generator.integers(62, size=2).tolist())
            wanted[first:end] = data = generator.integers(256, size=end - first, dtype=np.uint8)
            call("hr_buffer_write", made.handle, first, data, data.size)
            first = int(generator.integers(61))
            found = np.empty(61 - first, np.uint8)
            call("hr_buffer_read", made.handle, first, found, found.size)
            np.testing.assert_array_equal(found, wanted[first:])


def test_auto_never_takes_a_software_adapter(run):
    reply, notes = run()
    assert reply["device"] == "cpu" and "GPU" not in notes


def test_auto_takes_a_gpu_that_passes_its_trial(run, gpu):
    reply, notes = run(**gpu)
    assert reply["device"] == "webgpu" and "Using the CPU" not in notes
    assert reply["tokens"] == run("--device", "cpu")[0]["tokens"]


@pytest.mark.parametrize(
    ("fault", "at", "message"),
    [("wrong", 0, "plan: trial"), ("submit", 3, "was lost"), ("wait", 3, "was lost"), ("memory", 1 << 20, "memory")],
)
def test_auto_passes_over_a_gpu_that_fails_and_says_why(run, gpu, fault, at, message):
    reply, notes = run(**gpu, FAULT=fault, FAULT_AT=str(at))
    assert reply["device"] == "cpu" and message in notes.partition("Using the CPU, not the GPU")[2]


@pytest.mark.parametrize("fault", ["submit", "wait"])
@pytest.mark.parametrize("at", [1, 6])
def test_a_device_that_is_lost_while_loading_or_replying_is_an_error(run, gpu, fault, at):
    notes = run("--device", "webgpu", status=1, **gpu, FAULT=fault, FAULT_AT=str(at))[1]
    assert "the WebGPU device was lost" in notes.splitlines()[-1]


def test_a_kernel_that_the_driver_refuses_is_an_error_and_auto_takes_the_cpu(run, gpu):
    env = gpu | {"FAULT": "compile", "FAULT_AT": "5"}
    assert "WebGPU" in run("--device", "webgpu", status=1, **env)[1]
    reply, notes = run(**env)
    assert reply["device"] == "cpu" and "Using the CPU, not the GPU" in notes


def test_the_driver_stays_loaded_between_two_devices(run, gpu):
    """`auto` looks for an adapter, closes it, and opens it again."""
    assert run(**gpu, FAULT="reload")[0]["device"] == "webgpu"


def test_no_kernel_is_compiled_after_loading(run, gpu):
    reply, _ = run("--device", "webgpu", "-p", "a b c " * 45, "--batch", 40, **gpu, FAULT="late")
    assert len(reply["prompt_tokens"]) > 128  # so there is a second span, beside panels and a few tokens


def test_a_model_past_the_cap_on_memory_is_refused_and_auto_takes_the_cpu(run, gpu):
    assert "memory" in run("--device", "webgpu", "--gpu-memory", "100K", status=1)[1]
    assert run("--gpu-memory", "100K", **gpu)[0]["device"] == "cpu"

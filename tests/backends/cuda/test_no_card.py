"""A machine with no NVIDIA driver, under a build with CUDA or without it."""

import ctypes
import json
from pathlib import Path

import pytest


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return Path("/dev/nvidiactl").exists()


@pytest.fixture(scope="module", autouse=True)
def no_driver():
    if has_driver():
        pytest.skip("this machine has an NVIDIA driver")


@pytest.fixture(scope="module")
def cuda(headrace):
    """Its entry in `devices`, or None in a build without it."""
    devices = json.loads(headrace("devices", "--json").stdout)["devices"]
    return next((device for device in devices if device["name"] == "cuda"), None)


def test_devices_says_why_cuda_is_not_usable(headrace, cuda):
    if not cuda:
        pytest.skip("this build has no CUDA")
    assert not cuda["usable"] and "NVIDIA driver" in cuda["description"]
    assert f"not usable: {cuda['description']}" in headrace("devices").stdout.decode()


@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_asking_for_cuda_fails_with_the_cause(headrace, tiny_model, cuda, name):
    for command in (["check"], ["run", tiny_model(), "-p", "a"]):
        done = headrace(*command, "--device", name, status=1)
        assert not done.stdout
        assert ("NVIDIA driver" if cuda else f'this build has no device "{name}"') in done.stderr.decode()


@pytest.mark.parametrize("option", [[], ["--device", "auto"]])
def test_auto_takes_the_cpu_in_silence(headrace, tiny_model, option):
    done = headrace("run", tiny_model(), "-p", "a", "-n", 2, "--json", *option)
    assert json.loads(done.stdout)["device"] == "cpu"
    assert [line.split()[0] for line in done.stderr.splitlines()] == [b"prompt:"]  # the speeds, and nothing else

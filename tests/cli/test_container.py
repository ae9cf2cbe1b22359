"""The command keeps to a container's limits. They are plain files here, which only a private mount namespace sees."""

import subprocess

import pytest
from support import BUILD

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]


@pytest.fixture
def contained(tmp_path):
    """Runs the command with these files at the root of its cgroups."""
    mount = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    if subprocess.run(["env", *UNSHARE, mount, tmp_path, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no private mount namespace")

    def run(files, *args):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return subprocess.run([*UNSHARE, mount, tmp_path, BUILD / "headrace", *args], capture_output=True, text=True)

    return run


def test_threads_follow_the_quota(contained):
    either_version = {"cpu.max": "100000 100000", "cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000}
    assert ", 1 thread\n" in contained(either_version, "devices").stdout


def test_a_model_too_large_for_the_memory_limit_is_refused(contained, model):
    either_version = {"memory.max": 100000, "memory/memory.limit_in_bytes": 100000}
    done = contained(either_version, "run", model, "-p", "a", "--device", "cpu")
    assert (done.returncode, done.stdout) == (1, "")
    assert "need 0.2 MB of memory, but the cpu device has 0.1 MB" in done.stderr

"""Whatever stops `quantize`, its output is the old file or the whole new one."""

import os
import signal
import subprocess

import pytest
from support import BUILD
from support.faults import SMALL, Faults

OLD = b"the old file"
DISKS = {"usual": {}, "plain": {"FAULT_PLAIN_DISK": "1"}}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/m.gguf").write_bytes(OLD)
    return tmp_path / "out/m.gguf"


@pytest.fixture
def command(tiny_model, out):
    return lambda name: [BUILD / "headrace", "quantize", tiny_model(**SMALL), out, "--type", name, "-t", "1"]


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("disk", DISKS)
def test_a_disk_that_fills_at_any_write_leaves_the_old_file_alone(command, out, tiny_gguf, tmp_path, disk):
    faults = Faults(tmp_path, "disk", **DISKS[disk])
    for done in faults.each(command("q8_0"), onward=True):
        assert done.returncode == 1 and f"cannot write {out}: No space left" in done.stderr.decode()
        assert list(out.parent.iterdir()) == [out] and out.read_bytes() == OLD
    assert faults.calls > 10 and out.read_bytes() == tiny_gguf("llama", "q8_0", **SMALL).read_bytes()


@pytest.mark.parametrize("disk", DISKS)
def test_a_private_file_stays_private(command, out, tmp_path, disk):
    out.chmod(0o600)
    subprocess.run(
        command("q8_0"), env=os.environ | Faults(tmp_path, "disk", **DISKS[disk]).env, check=True, umask=0o22
    )
    assert out.read_bytes() != OLD and out.stat().st_mode & 0o777 == 0o600


def test_a_kill_at_any_write_leaves_the_old_file_and_no_part_of_the_new(command, out, tiny_gguf, tmp_path):
    if not has_nameless_files(tmp_path):
        pytest.skip("this disk has no O_TMPFILE")
    whole = tiny_gguf("llama", "q8_0", **SMALL).read_bytes()
    faults = Faults(tmp_path, "disk")
    for done in faults.each(command("q8_0"), stop=signal.SIGKILL):
        assert done.returncode == -signal.SIGKILL and out.read_bytes() == OLD
        assert all(path.read_bytes() == whole for path in out.parent.glob("*.partial"))
    assert faults.calls > 10 and out.read_bytes() == whole


def test_the_part_that_a_kill_leaves_on_a_plain_disk_does_not_load(headrace, command, out, tmp_path):
    faults = Faults(tmp_path, "disk", **DISKS["plain"])
    faults.arm(8, stop=signal.SIGKILL)
    subprocess.run(command("q8_0"), env=os.environ | faults.env)
    (part,) = out.parent.glob("m.gguf.*.partial")
    assert out.read_bytes() == OLD and b"cut short" in headrace("run", part, "-p", "a", status=1).stderr


@pytest.mark.parametrize("disk", DISKS)
def test_of_two_at_once_the_last_to_end_wins_whole(command, out, tiny_gguf, tmp_path, disk):
    faults = Faults(tmp_path, "disk", **DISKS[disk])
    faults.arm(8, stop=signal.SIGSTOP)
    with subprocess.Popen(command("q8_0"), env=os.environ | faults.env) as slow:
        try:
            os.waitid(os.P_PID, slow.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert faults.struck and out.read_bytes() == OLD
            subprocess.run(command("f16"), env=os.environ | faults.env, check=True)
            assert out.read_bytes() == tiny_gguf("llama", "f16", **SMALL).read_bytes()
        finally:
            slow.send_signal(signal.SIGCONT)
    assert slow.returncode == 0 and list(out.parent.iterdir()) == [out]
    assert out.read_bytes() == tiny_gguf("llama", "q8_0", **SMALL).read_bytes()

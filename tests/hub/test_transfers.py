"""Downloads resume and are verified, and nothing that goes wrong leaves a file that looks whole."""

import fcntl
import hashlib
import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import threading
import time

import pytest
from support import BUILD
from support.faults import Faults
from support.mock_hub import PAGE_SIZE

WEIGHTS = random.Random(1).randbytes(300_000)
HASH = hashlib.sha256(WEIGHTS).hexdigest()
PULL = [BUILD / "headrace", "pull", "acme/model"]


@pytest.fixture(autouse=True)
def repo(hub):
    return hub.publish("acme/model", {"m.gguf": WEIGHTS})


@pytest.fixture
def part(repo_folder):
    (repo_folder / "blobs").mkdir(parents=True)
    return repo_folder / f"blobs/{HASH}.incomplete"


def assert_nothing_looks_whole(repo_folder):
    assert [path for path in repo_folder.glob("blobs/*") if path.suffix != ".incomplete"] == []
    assert [*repo_folder.glob("snapshots/*/*"), *repo_folder.glob("refs/*")] == []


def wait_for_size(path, size):
    deadline = time.monotonic() + 60
    while not (path.exists() and path.stat().st_size == size):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def pause_halfway(hub):
    """The next download stops after 1,000 bytes, until the event is set."""
    event = threading.Event()

    def send(handler, data):
        del hub.send_blob
        handler.send_file(data, sent=1000)
        event.wait(60)
        handler.wfile.write(data[1000:])

    hub.send_blob = send
    return event


def test_a_dropped_connection_is_resumed(hub, pull):
    hub.send_blob = lambda handler, data: handler.send_file(data, sent=50_000)
    assert pull().read_bytes() == WEIGHTS
    assert hub.downloads() == [None, *(f"bytes={start}-" for start in range(50_000, 300_000, 50_000))]


def test_a_busy_server_is_asked_again(hub, pull):
    hub.send_blob = lambda handler, data: handler.send_file(data) if hub.downloads()[1:] else handler.reply(503, b"no")
    assert pull().read_bytes() == WEIGHTS


def test_a_download_that_gives_up_is_resumed_by_the_next(hub, pull, failed_pull, repo_folder):
    hub.send_blob = lambda handler, data: handler.send_file(data, sent=0 if hub.downloads()[1:] else 1000)
    assert "m.gguf: lost the connection" in failed_pull()
    assert_nothing_looks_whole(repo_folder)
    del hub.send_blob
    assert pull().read_bytes() == WEIGHTS and hub.downloads()[-1] == "bytes=1000-"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_download_is_resumed(hub, pull, part, repo_folder, stop):
    event = pause_halfway(hub)
    with subprocess.Popen(PULL, stderr=subprocess.DEVNULL) as process:
        wait_for_size(part, 1000)
        process.send_signal(stop)
    event.set()
    assert process.returncode != 0
    assert_nothing_looks_whole(repo_folder)
    assert pull().read_bytes() == WEIGHTS and hub.downloads() == [None, "bytes=1000-"]


def test_two_downloads_at_once_fetch_a_file_once(hub, part, repo_folder):
    event = pause_halfway(hub)
    with subprocess.Popen(PULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as first:
        wait_for_size(part, 1000)
        lock = repo_folder.parent / ".locks" / repo_folder.name / f"{HASH}.lock"
        with lock.open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # as huggingface_hub locks it
        with subprocess.Popen(PULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as second:
            assert any(b"waiting for another download" in line for line in second.stderr)
            event.set()
            assert first.communicate()[0] == second.communicate()[0]
    assert (first.returncode, second.returncode, hub.downloads()) == (0, 0, [None])
    assert part.with_suffix("").read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    "old, requests",
    [(b"junk", ["bytes=4-", None]), (WEIGHTS, []), (WEIGHTS[::-1], [None]), (WEIGHTS + b"more", [None])],
    ids=["wrong", "whole", "whole but wrong", "too long"],
)
def test_an_old_part_is_not_trusted(hub, pull, part, old, requests):
    part.write_bytes(old)
    assert pull().read_bytes() == WEIGHTS and hub.downloads() == requests


def test_a_server_may_ignore_the_range(hub, pull, part):
    part.write_bytes(WEIGHTS[:1000])
    hub.send_blob = lambda handler, data: handler.reply(200, data)
    assert pull().read_bytes() == WEIGHTS and len(hub.downloads()) == 1


@pytest.mark.parametrize(
    "sent, message",
    [(WEIGHTS[::-1], "does not have the hash"), (WEIGHTS + b"more", "sent more than"), (b"<html>", "sent only 6 B")],
    ids=["changed", "longer", "shorter"],
)
def test_wrong_bytes_are_refused(hub, failed_pull, repo_folder, sent, message):
    hub.send_blob = lambda handler, data: handler.reply(200, sent)
    assert message in failed_pull()
    assert_nothing_looks_whole(repo_folder)


def test_a_small_file_is_verified_too(hub, failed_pull, repo_folder):
    hub.publish("acme/model", {"config.json": b"{}", "model.safetensors": b""})["files"]["config.json"] = b"[]"
    assert "config.json: the download does not have the hash" in failed_pull()
    assert_nothing_looks_whole(repo_folder)


def test_a_file_too_large_for_the_disk_is_not_started(hub, repo, failed_pull):
    repo["tree"][0]["size"] = 10**18
    assert "it needs 1000000.0 TB, and the cache's disk has" in failed_pull()
    assert hub.downloads() == []


def test_a_disk_that_fills_keeps_the_part(hub, pull, repo_folder):
    limited = subprocess.run(
        PULL,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert limited.returncode == 1 and b"make room" in limited.stderr
    assert_nothing_looks_whole(repo_folder)
    assert pull().read_bytes() == WEIGHTS and hub.downloads()[-1] == "bytes=4096-"


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "plain_disk"), [(0, False), (signal.SIGKILL, False), (signal.SIGKILL, True)])
def test_a_full_disk_or_a_kill_at_each_change_to_the_cache(hub, pull, listed, tmp_path, stop, plain_disk):
    files = {"config.json": b"{}", "model.safetensors": WEIGHTS[:5000]}
    hub.publish("acme/model", files)
    faults = Faults(tmp_path, "disk", FAULT_PLAIN_DISK="1") if plain_disk else Faults(tmp_path, "disk")
    for done in faults.each(PULL, onward=not stop, stop=stop):
        assert done.returncode == -stop if stop else done.returncode == 1 and b"No space left" in done.stderr
        assert listed() == {}
        named = [*tmp_path.glob("home/hub/*/blobs/*"), *tmp_path.glob("home/hub/*/snapshots/*/*")]
        assert all(path.read_bytes() in files.values() for path in named if path.suffix != ".incomplete")
        assert {path.name: path.read_bytes() for path in pull().iterdir()} == files
        shutil.rmtree(tmp_path / "home")
    assert faults.calls > 20


def test_a_failed_allocation_is_named_and_leaves_nothing_that_looks_whole(hub, pull, listed, tmp_path):
    """Only the command's own calls fail, since OpenSSL crashes on some of its own."""
    files = {"config.json": b"{}", "model.safetensors": WEIGHTS, "tokenizer.json": b"[]"}
    hub.publish("acme/model", files | {f"notes{i}.md": b"" for i in range(PAGE_SIZE)})
    faults = Faults(tmp_path, "memory", FAULT_OWN_CALLS="1")
    for done in faults.each(PULL):
        assert done.returncode == 0 or (done.returncode == 1 and b"out of memory" in done.stderr), done.stderr
        if done.returncode == 0 or listed():
            assert {path.name: path.read_bytes() for path in tmp_path.glob("home/hub/*/snapshots/*/*")} == files
        assert {path.name: path.read_bytes() for path in pull().iterdir()} == files
        shutil.rmtree(tmp_path / "home")
    assert faults.calls > 20


def test_a_cache_that_cannot_be_written_is_named(failed_pull, tmp_path):
    (tmp_path / "home").write_text("a file")
    assert f"cannot write {tmp_path}/home" in failed_pull()


def test_a_terminal_shows_progress(hub, part):
    event = pause_halfway(hub)
    ours, theirs = pty.openpty()
    with subprocess.Popen(PULL, stdout=subprocess.DEVNULL, stderr=theirs):
        wait_for_size(part, 1000)
        time.sleep(0.2)  # the line is drawn at most ten times a second
        event.set()
    os.write(theirs, b"the end")
    shown = b""
    while not shown.endswith(b"the end"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"\rdownloading " in shown and b" of 300.0 kB " in shown and shown.endswith(b"\r\x1b[Kthe end")

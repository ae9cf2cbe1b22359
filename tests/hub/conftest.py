"""A mock hub, and the command pointed at it with an empty cache."""

import json
import os
from pathlib import Path

import pytest
from support.mock_hub import MockHub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    server = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    yield server
    server.close()


@pytest.fixture
def repo_folder(tmp_path):
    """Where the cache keeps acme/model."""
    return tmp_path / "home/hub/models--acme--model"


@pytest.fixture
def pull(headrace, hub):
    """Gives the path that `pull` prints."""
    return lambda name="acme/model", **env: Path(os.fsdecode(headrace("pull", name, env=env).stdout.rstrip(b"\n")))


@pytest.fixture
def failed_pull(headrace, hub):
    """Gives the message."""
    return lambda name="acme/model", **env: headrace("pull", name, status=1, env=env).stderr.decode()


@pytest.fixture
def listed(headrace, hub):
    """Gives what `list` shows: the bytes of each name."""
    return lambda: {model["name"]: model["bytes"] for model in json.loads(headrace("list", "--json").stdout)["models"]}

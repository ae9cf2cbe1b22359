"""The chat page's files, as the server hands them out."""

import pytest
from support import ROOT
from support.server import Server

FILES = ROOT / "app/server/page/files"
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(tiny_model(), "--api-key", "secret") as started:
        yield started


def test_every_file_is_built_in_and_needs_no_key(server):
    files = sorted(FILES.iterdir())
    assert FILES / "index.html" in files
    for file in files:
        reply = server.request("GET", "/" if file.name == "index.html" else f"/page/{file.name}")
        assert (reply.status, reply.body) == (200, file.read_bytes())
        assert reply.headers.get_content_type() == TYPES[file.suffix]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_the_policy_allows_only_the_server_itself(server):
    policy = server.request("GET", "/?a=b").headers["Content-Security-Policy"]
    directives = dict(directive.split(" ", 1) for directive in policy.split("; "))
    assert directives.pop("require-trusted-types-for") == "'script'"
    assert set(directives.values()) == {"'self'", "'none'"}
    for name in ("default-src", "frame-ancestors", "base-uri", "form-action", "trusted-types"):
        assert directives[name] == "'none'"


@pytest.mark.parametrize("path", ["/page/", "/page/none.js", "/page/../page.h", "/page/%2e%2e/embed.cmake"])
def test_no_other_file_is_served(server, path):
    assert server.request("GET", path, headers={"Authorization": "Bearer secret"}).status == 404

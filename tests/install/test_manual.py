"""The installed man page and manual, and the completions in the shells that they are for."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest
from support.programs import output_of

# What is typed before Tab, and the last word after it.
CASES = {
    "headrace qua": "quantize",
    "headrace help tok": "tokenize",
    "headrace --vers": "--version",
    "headrace run --repe": "--repeat-penalty",
    "headrace bench --repe": "--repeats",
    "headrace run m --precision e": "exact",
    "headrace run m --precision=e": "--precision=exact",
    "headrace run m -ctk q": "q8_0",
    "headrace check --device ref": "reference",
    "headrace run loc": "local model.gguf",
    "headrace run --json -n 5 loc": "local model.gguf",
    "headrace run m -f pro": "prompt.txt",
    "headrace run m --file=pro": "--file=prompt.txt",
    "headrace quantize m loc": "local model.gguf",
    "headrace run own": "owner/repo:Q8_0",
    "headrace run owner/repo:Q": "owner/repo:Q8_0",
    "headrace eval m --against own": "owner/repo:Q8_0",
    "headrace pull own": "owner/repo:Q8_0",
    # These have nothing to offer.
    "headrace run m --seed pro": "pro",
    "headrace devices pro": "pro",
    "headrace pull pro": "pro",
    "headrace check --repe": "--repe",
}


@pytest.fixture(scope="module")
def helps(prefix):
    """The help of each command."""
    names = re.findall(r"^  ([a-z]+)  ", output_of(prefix / "bin/headrace", "--help"), re.M)
    return {name: output_of(prefix / "bin/headrace", name, "--help") for name in names}


def test_the_man_page_is_sound_and_says_all_that_the_help_does(prefix, helps):
    page = prefix / "share/man/man1/headrace.1"
    assert output_of("mandoc", "-T", "lint", "-W", "warning", page) == ""
    text = re.sub(".\b", "", output_of("mandoc", "-T", "ascii", "-O", "width=1000", page))
    _, *parts = re.split(r"^   (\w+)$", text, flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == list(helps)
    for name, said in helps.items():
        assert " ".join(said.replace("Usage:", "").split()) in " ".join(sections[name].split())


def test_every_link_of_the_manual_leads_to_a_file_and_a_heading(installed):
    pages = list((installed / "share/doc/headrace/docs").glob("*.md"))
    assert pages
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.+)", (page.parent / (name or page.name)).read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {name}#{anchor}"


@pytest.fixture(scope="module")
def place(prefix, tmp_path_factory):
    """How to start a shell in a folder with two files, and with one model in the cache."""
    home = tmp_path_factory.mktemp("home")
    repo, commit = home / "cache/models--owner--repo", "1" * 40
    files = {"local model.gguf": "", "prompt.txt": "", repo / "refs/main": commit}
    for name, text in (files | {repo / f"snapshots/{commit}/repo-Q8_0.gguf": "GGUF"}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    path = f"{prefix}/bin:{os.environ['PATH']}"
    return {"cwd": home, "env": {"HOME": str(home), "PATH": path, "HF_HUB_CACHE": f"{home}/cache", "TERM": "xterm"}}


def last_words_after_tab(shell, setup, place):
    """Types each case and Tab at a terminal, and then has the shell print the last word of that line."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        shell, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True, **place
    ) as process:

        def enter(line):
            os.write(ours, line.encode() + b"\n")
            seen = ""
            while not (found := re.search(r"<<([^%]*)>>.*ready42", seen, re.S)):
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096).decode(errors="replace")
            return found[1]

        try:
            enter(f"{setup}; PS1=ready$((6 * 7)); last() {{ printf '<<%s>>\\n' \"${{@: -1}}\"; }}; last x")
            return {typed: enter(f"{typed}\t\x01last ") for typed in CASES}
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_bash_completes(prefix, place):
    setup = f". {shlex.quote(f'{prefix}/share/bash-completion/completions/headrace')}"
    assert last_words_after_tab(["bash", "--norc"], setup, place) == CASES


def test_zsh_completes(prefix, place):
    folder = shlex.quote(f"{prefix}/share/zsh/site-functions")
    setup = f"bindkey -e; fpath+=({folder}); autoload compinit; compinit -u -D"
    assert last_words_after_tab(["zsh", "--no-rcs"], setup, place) == CASES


def test_fish_completes(prefix, place):
    """It offers near misses too, so only what starts as the word does counts."""
    script = "source $argv[1]; for line in $argv[2..]; complete -C $line; echo '<>'; end"
    file = prefix / "share/fish/vendor_completions.d/headrace.fish"
    answers = output_of("fish", "--no-config", "-c", script, file, *CASES, **place).split("<>\n")
    for (typed, expected), answer in zip(CASES.items(), answers[:-1], strict=True):
        word = typed.split()[-1]
        offers = {line.partition("\t")[0] for line in answer.splitlines() if line.startswith(word)}
        assert (offers or {word}) == {expected}, typed

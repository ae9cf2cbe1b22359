"""Where the library, the command and a model are."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from ._errors import Error

PACKAGE = Path(__file__).parent
BUILD = Path(os.environ.get("HEADRACE_BUILD") or PACKAGE.parents[1] / "build")  # in a checkout


def find_library() -> Path:
    """`pip install -e` puts it in a second folder of the package. What `make` has built comes before that."""
    further = [Path(folder, "libheadrace.so") for folder in sys.modules["headrace"].__path__]
    for path in (PACKAGE / "libheadrace.so", BUILD / "libheadrace.so", BUILD / "libheadrace.dylib", *further):
        if path.is_file():
            return path
    raise ImportError(f"headrace's library is in neither {PACKAGE} nor {BUILD}: install it with pip, or run `make`")


def find_program() -> Path:
    """The command that came with the library. One on the PATH may be of another release."""
    from importlib import metadata  # it is slow to import, and seldom needed

    places = [BUILD / "headrace"]
    if (folder := find_library().parent) != BUILD:
        installed = metadata.distributions(name="headrace", path=[str(folder.parent)])
        recorded = [Path(file.locate()) for one in installed for file in one.files or () if file.name == "headrace"]
        places = [folder.parent / "bin/headrace", *recorded]  # `pip install --target` records a wrong path
    for path in places:
        if path.is_file():
            return path
    raise Error(f"the headrace command is not at {places[-1]}: install the package again", "io")


def find_model(name: str | os.PathLike[str], *flags: str) -> bytes:
    """The command holds the rules for hub names, and shows a download's progress."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return os.fsencode(path)
    command = [os.fspath(find_program()), "path", *flags, "--", path]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        try:
            failure = show_progress(process.stderr)
        except BaseException:
            process.kill()  # the next try resumes the download
            raise
        found: bytes = process.stdout.read()
    if process.returncode != 0:
        raise Error(failure or f"{path}: its download ended with status {process.returncode}", "io")
    return found.removesuffix(b"\n")


def show_progress(lines: Iterable[bytes]) -> str:
    """Passes on all that the command says but its failure, which it gives."""
    failure = ""
    for line in lines:
        text = line.decode(errors="replace").rstrip()
        if text.startswith("headrace: "):
            failure = text.removeprefix("headrace: ")
        elif not failure:
            print(text, file=sys.stderr)
    return failure

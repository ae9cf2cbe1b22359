"""`pip install`, from a git URL, a wheel and the checkout, and the extra `ray`. These fetch packages, as pip does."""

import os
import re
import shutil
import sys
import tempfile
import venv
from pathlib import Path

import pytest
from support import BUILD, ROOT, namespace, scripted_models
from support.programs import output_of

REPLY = "Paris, on the Seine."
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
RAY = "ray==2.61.0"
NO_CUDA = "--config-settings=cmake.define.HEADRACE_CUDA=OFF"
REUSE = {"CMAKE_C_COMPILER_LAUNCHER": str(Path(__file__).with_name("reuse_object.sh")), "HEADRACE_OBJECTS": str(BUILD)}


def environment(folder):
    venv.create(folder, symlinks=True)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def from_git(scratch, prefix):
    """The repository has the working tree's files, and is gone before anything runs. `prefix` updates the build."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    repository = scratch / "repository"
    for name in output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false"]
    for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
        output_of(*git, *words)
    url = f"git+{repository.as_uri()}@{output_of(*git, 'rev-parse', 'HEAD').strip()}"
    python = environment(scratch / "from git")
    install = [*PIP, "--python", python, "install", "--no-compile", "--cache-dir", scratch / "cache"]
    output_of(*install, NO_CUDA, url, env=REUSE)
    shutil.rmtree(repository)
    return python


@pytest.fixture(scope="module")
def wheel(from_git, scratch):
    """pip keeps the one that it built for a commit, which saves a second build."""
    [built] = (scratch / "cache").rglob("headrace-*.whl")
    return built


@pytest.fixture(scope="module")
def from_wheel(wheel, scratch):
    python = environment(scratch / "wheel")
    if uv := os.environ.get("UV"):
        output_of(uv, "pip", "install", "--no-cache", "--python", python, f"{wheel}[ray]", RAY)
    else:
        output_of(*PIP, "--python", python, "install", "--no-compile", f"{wheel}[ray]", RAY)
    return python


@pytest.fixture(scope="module")
def editable(scratch, prefix):
    python = environment(scratch / "editable")
    output_of(*PIP, "--python", python, "install", "--no-compile", NO_CUDA, "--editable", ROOT, env=REUSE)
    return python


SCRIPT = """
import sys, numpy, headrace
print(headrace._files.find_library().is_relative_to(sys.prefix), headrace.__version__)
print(headrace.Model(sys.argv[1]).chat("Where?"), headrace.ops.softmax(numpy.zeros(2, "f")))
try:
    headrace.Model("absent.gguf")
except headrace.Error as error:
    print(error)
"""


@pytest.mark.parametrize("way", ["from_git", "from_wheel", "editable"])
def test_the_package_and_the_command_run_a_model(request, way, tmp_path):
    python, model = request.getfixturevalue(way), scripted_models.write(tmp_path / "model", {"": REPLY})
    version = re.search(r'HR_VERSION "(.*)"', (ROOT / "include/headrace_types.h").read_text())[1]
    unbuilt = {"HEADRACE_BUILD": str(tmp_path / "absent")}
    *lines, failure = output_of(python, "-I", "-c", SCRIPT, model, cwd=tmp_path, env=unbuilt).splitlines()
    assert lines == [f"True {version}", f"{REPLY} [0.5 0.5]"]
    assert "absent.gguf: No such file" in failure, "the package finds its command, which looks names up"
    assert output_of(python.with_name("headrace"), "run", model, "-p", "Where?", cwd=tmp_path) == REPLY + "\n"


def test_the_wheel_is_typed_serves_every_python_and_needs_only_the_c_library(wheel, from_git):
    assert "-py3-none-" in wheel.name
    [package] = from_git.parents[1].glob("lib/*/site-packages/headrace")
    assert (package / "py.typed").exists()
    linked = output_of("readelf", "--dynamic", package / "libheadrace.so", from_git.with_name("headrace"))
    assert set(re.findall(r"\(NEEDED\).*\[lib(\w+)", linked)) <= {"c", "m"} and "PATH)" not in linked


def test_ray_is_asked_for_by_name_where_it_is_missing(from_git, tmp_path):
    script = "import headrace.ray\ntry: headrace.ray.app({'model': 'a'})\nexcept ImportError as error: print(error)"
    assert "pip install 'headrace[ray]'" in output_of(from_git, "-I", "-c", script, cwd=tmp_path)


def test_two_replicas_under_ray(request):
    namespace.require()
    python = request.getfixturevalue("from_wheel")
    env = {"HEADRACE_TEST_PYTHON": python, "HEADRACE_BUILD": python.parent}
    cases = [sys.executable, "-m", "pytest", "-x", "-p", "no:cacheprovider", Path(__file__).with_name("replicas.py")]
    with tempfile.TemporaryDirectory() as home:
        done = namespace.run(*cases, home=Path(home), env=env)
    assert done.returncode == 0, done.stdout + done.stderr

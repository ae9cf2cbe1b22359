"""The public interface is as recorded, and the check tells each kind of break from an addition."""

import shutil
import subprocess
import sys

import pytest
from support import BUILD, ROOT

RECORD = "tests/interface/record.txt"
TABLES = "tables.txt"

pytestmark = pytest.mark.skipif(sys.maxsize < 2**32, reason="the layouts are those of a 64-bit system")


def check(root, build, *flags):
    command = [sys.executable, root / "scripts/interface.py", *flags, build]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_interface_is_as_recorded():
    done = check(ROOT, BUILD)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A copy of the interface with a fresh record. A text file stands in for the command's tables."""
    root = tmp_path_factory.mktemp("interface")
    shutil.copytree(ROOT / "include", root / "include")
    for folder in ("scripts", "app", "tests/interface"):
        (root / folder).mkdir(parents=True)
    shutil.copytree(ROOT / "python", root / "python")
    for script in ("interface.py", "python_interface.py"):
        shutil.copy(ROOT / "scripts" / script, root / "scripts")
    (root / TABLES).write_bytes(subprocess.check_output([BUILD / "app/write_manual", "interface"]))
    (root / "app/write_manual").write_text(f'#!/bin/sh\ncat "$(dirname "$0")"/../{TABLES}\n')
    (root / "app/write_manual").chmod(0o755)
    (root / RECORD).touch()
    assert check(root, root, "--refresh").returncode == 0
    return root


def changed(recorded, folder, edits):
    root = shutil.copytree(recorded, folder / "copy")
    for old, new, _ in edits:
        sources = [root / TABLES, *root.glob("include/*"), *root.glob("python/**/*.py")]
        [path] = [path for path in sources if old in path.read_text()]
        path.write_text(path.read_text().replace(old, new))
    return root


# The old text, the new text, and what the check must say.
BREAKS = [
    ("HR_API void hr_free(void *memory);", "", "function hr_free is gone"),
    ("size_t hr_tokenizer_size(", "int hr_tokenizer_size(", "function hr_tokenizer_size was 'size_t ("),
    ("hr_device_enumerate(size_t index)", "hr_device_enumerate(int index)", "and is 'const char *(int)'"),
    ("size_t cases, const char *failure", "size_t cases", "type hr_check_report was"),
    ("void *user, size_t texts_done", "void *user", "field hr_embed_options.progress was"),
    ("HR_FINISH_CONTEXT = 4", "HR_FINISH_CONTEXT = 99", "value HR_FINISH_CONTEXT was '4 of hr_finish'"),
    ("HR_PARSE_SPECIAL = 2,", "", "value HR_PARSE_SPECIAL is gone"),
    ("HR_NO_INDEX (-1)", "HR_NO_INDEX (-2)", "macro HR_NO_INDEX was"),
    ("float min_p;", "int32_t min_p;", "field hr_sampling.min_p was 'float, 4 bytes at 24'"),
    ("bool one_plus;", "bool plus_one;", "field hr_norm_pair_args.one_plus is gone"),
    ("hr_buffer *post, *pre;", "hr_buffer *pre, *post;", "field hr_norm_pair_args.post was"),
    ("bool transposed;", "bool transposed, added;", "field hr_weight_options.added is at byte 45"),
    ("} hr_matmul_args;", "bool added; } hr_matmul_args;", "and 1 of new fields; fill padding"),
    ("} hr_lora;", "bool added; } hr_lora;", "struct hr_lora cannot change"),
    ("} hr_logit_bias;", "float added; } hr_logit_bias;", "struct hr_logit_bias cannot change"),
    ("command pull: 1 operand\n", "", "command pull is gone"),
    ("command check: 0 operands", "command check: 1 operand", "command check was '0 operands'"),
    ("flag run --temp: a value\n", "", "flag run --temp is gone"),
    ("flag run --json: no value", "flag run --json: a value", "flag run --json was 'no value'"),
    ("choice run --kv f32\n", "", "choice run --kv f32 is gone"),
    ("route POST /tokenize", "route GET /tokenize", "route POST /tokenize is gone"),
    ('"Piece", "Reply"', '"Reply"', "python headrace.Piece is gone"),
    ("def rerank(", "def rank(", "python headrace.Model.rerank is gone"),
    ('device: str = "auto"', 'device: str = "cpu"', "python headrace.Model.__init__(device) was"),
    ("def softmax(x: _Array,", "def softmax(x: _Array, axis: int,", "softmax(temperature) was 'place 2, default 1.0'"),
    ("prefix: str | None = None,", "prefix: str | None = None, added: int,", "embed(added) is new, so it needs a"),
    ("    logprob: float | None\n", "", "python headrace.Piece.logprob is gone"),
    ("    top_k: int | None\n", "", "python headrace.Model.chat(top_k) is gone"),
    ('add_argument("--replicas"', 'add_argument("--copies"', "flag headrace.ray --replicas is gone"),
    ('"gpus", "options")', '"gpus")', "argument headrace.ray:app options is gone"),
]

ADDITIONS = [
    ("HR_API void hr_free(", "HR_API int hr_added(void);\nHR_API void hr_free(", "function hr_added: int (void)"),
    ("} hr_finish;", "HR_ADDED = 99, } hr_finish;", "value HR_ADDED: 99 of hr_finish"),
    ("} hr_matmul_args;", "float one, two; } hr_matmul_args;", "field hr_matmul_args.two: float, 4 bytes at"),
    ("} hr_piece;", "bool added; } hr_piece;", "field hr_piece.added"),
    ("flag run --temp:", "flag run --added: no value\nflag run --temp:", "flag run --added"),
    ("route GET /health", "route GET /added\nroute GET /health", "route GET /added"),
    ("prefix: str | None = None,", "added: int = 1, prefix: str | None = None,", "embed(added): by name, default 1"),
    ("    def rerank(", "    def added(self, x: int): ...\n    def rerank(", "Model.added(x): place 1, required"),
    ("hr_device_enumerate(size_t index)", "hr_device_enumerate(size_t\n    renamed)", ""),
]


def test_each_kind_of_break_is_named_and_a_refresh_does_not_hide_it(recorded, tmp_path):
    root = changed(recorded, tmp_path, BREAKS)
    for flags in ([], ["--refresh"]):
        done = check(root, root, *flags)
        assert done.returncode == 1 and done.stderr.startswith("This breaks")
        assert [message for _, _, message in BREAKS if message not in done.stderr] == []
    assert (root / RECORD).read_text() == (recorded / RECORD).read_text()


def test_an_addition_asks_for_a_refresh_and_passes_after_it(recorded, tmp_path):
    root = changed(recorded, tmp_path, ADDITIONS)
    done = check(root, root)
    assert done.returncode == 1 and "Run `make interface`" in done.stderr
    assert [message for _, _, message in ADDITIONS if message not in done.stderr] == []
    assert "hr_device_enumerate" not in done.stderr
    assert [check(root, root, *flags).returncode for flags in (["--refresh"], [])] == [0, 0]


def test_a_declaration_that_cannot_be_read_is_not_passed_over(recorded, tmp_path):
    root = changed(recorded, tmp_path, [("HR_API void hr_free(", "extern int hr_count;\nHR_API void hr_free(", "")])
    assert "cannot read the declaration 'extern int hr_count'" in check(root, root).stderr

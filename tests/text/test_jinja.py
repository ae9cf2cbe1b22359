"""The template language gives what jinja2 gives, set up as transformers sets it up, and fails where it fails."""

import itertools
import json
import random
import re
import unicodedata
from datetime import datetime
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.sandbox
import pytest
from support.library import HeadraceError, Template

FAILS = "<fails>"
VARIABLES = {
    "messages": [{"role": "user", "content": " Héllo, wörld 🌍 "}, {"role": "assistant", "content": "a\nb\r\n\nc"}],
    "people": [
        {"name": "bo", "age": 30, "home": {"city": "Oslo"}},
        {"name": "Al", "age": 4, "home": {"city": "lima"}, "pet": None},
        {"name": "cy", "age": 30, "home": {"city": "Lima"}, "pet": "cat"},
    ],
    "schema": {"type": "array", "items": {"enum": [1, 2.5, None, True]}, "pop": 1, "é\n": {}, "none": []},
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}, {"v": 4}]}, {"v": 5}],
}
VALUES = [
    *("missing", "none", "true", "false", "0", "1", "7", "(-3)", "2.5", "(-0.5)", "1e20"),
    *("''", "'a'", "'12'", "' Éa ßb-c '", "('<i>'|safe)"),
    *("[]", "[3, 1, 2]", "['b', 'A']", "(1, 2)", "range(3)", "{}", "{'b': 1, 'a': [none]}"),
]


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("emit"), [], [], body)

    def emit(self, caller):
        return caller()


def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[Generation, jinja2.ext.loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson


def request_for(variables):
    keywords = {name: value for name, value in variables.items() if name != "messages"}
    return {"messages": VARIABLES["messages"], "chat_template_kwargs": keywords}


@pytest.fixture
def load(tmp_path):
    def open_template(source):
        path = tmp_path / "t.jinja"
        path.unlink(missing_ok=True)  # overwriting a file makes some file systems wait for the disk
        path.write_bytes(source.encode())
        return Template(path)

    return open_template


@pytest.fixture
def render(load):
    def run(source, variables=VARIABLES):
        with load(source) as template:
            return template.render(request_for(variables))[0]

    return run


def jinja_gives(source, inputs):
    def attempt(template, variables):
        try:
            return template.render(variables)
        except Exception:
            return FAILS

    try:
        template = ENVIRONMENT.from_string(source)
    except (jinja2.TemplateSyntaxError, SyntaxError):
        return [FAILS] * len(inputs)
    return [attempt(template, variables) for variables in inputs]


def we_give(load, source, inputs):
    def attempt(work, *arguments):
        try:
            return work(*arguments)
        except HeadraceError as error:
            assert re.search(r"t\.jinja, line \d+: ", str(error))
            return None

    template = attempt(load, source)
    if not template:
        return [FAILS] * len(inputs)
    with template:
        prompts = [attempt(template.render, request_for(variables)) for variables in inputs]
    return [prompt[0] if prompt else FAILS for prompt in prompts]


def differences(load, source, inputs=({},)):
    results = zip(inputs, we_give(load, source, inputs), jinja_gives(source, inputs), strict=True)
    return [(source[-60:], variables, ours, theirs) for variables, ours, theirs in results if ours != theirs]


def differences_on_values(load, expression, inputs):
    """Each input names, by their source, the values of `a` and perhaps `b`."""
    table = "{% set values = {" + ", ".join(f"{text!r}: {text}" for text in VALUES) + "} %}"
    return differences(load, table + "{% set a, b = values[x], values[y] %}{{ [" + expression + "] }}", inputs)


def test_a_requests_long_integers_keep_their_digits(load):
    numbers = [2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 123456789012345678901234567891, 10**400 + 1]
    source = (
        "{{ n }} {{ n|string }} {{ 'x' ~ n }} {{ {'id': [n]} }} {{ {'id': [n]}|tojson }} {{ n is number }} {{ n > 0 }}"
    )
    assert differences(load, source, [{"n": n} for n in numbers]) == []


def test_floats_are_read_as_python_reads_them(load):
    texts = ["1_0.2_5e-0_1", "+.5", "-5.", " -0 ", "1E+400", "1e-99999999999", "0." + "0" * 900 + "1e901"]
    texts += ["", ".", "e1", "1e", "1e+", "1_", "1._5", "1.5x", "--1"]
    assert differences(load, "{{ text|float('none') }}", [{"text": text} for text in texts]) == []


def sections():
    text = (Path(__file__).parent / "jinja_cases.txt").read_text(encoding="utf-8")
    return [pytest.param(lines, id=title) for title, *lines in (part.splitlines() for part in text.split("\n## ")[1:])]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("lines", sections())
def test_table_of_cases(lines, load):
    for line in filter(None, lines):
        source = line.removeprefix("! ").replace("⏎", "\n")
        wanted = jinja_gives(source, [VARIABLES])
        assert (wanted == [FAILS]) == line.startswith("! "), line
        assert we_give(load, source, [VARIABLES]) == wanted, line


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", ">=", "in", "and", "[]"])
def test_operators_on_all_pairs_of_values(operator, load):
    def is_complex(x, y):
        return operator == "**" and x.startswith("(-") and "." in y

    inputs = [{"x": x, "y": y} for x, y in itertools.product(VALUES, repeat=2) if not is_complex(x, y)]
    assert differences_on_values(load, "a[b]" if operator == "[]" else f"a {operator} b", inputs) == []


def test_filters_and_tests_on_all_values(load):
    eager = """abs capitalize center(9) count default('d') default('d',true) dictsort e first float forceescape indent
        int join join('-') last length list lower max min replace('a','b') round round(1) safe sort string sum title
        tojson tojson(indent=1) trim upper wordcount"""
    lazy = "batch(2) items map('string') reject reverse select slice(2) unique"
    tests = """boolean callable defined divisibleby(2) escaped even false float integer iterable lower mapping none
        number odd sequence string true undefined upper"""
    expressions = [f"a|{name}" for name in eager.split()] + [f"a|{name}|list" for name in lazy.split()]
    expressions += [f"a is {name}" for name in tests.split()] + ["-a", "+a", "not a", "a.x", "a[1:]", "a[::-1]|list"]
    found = []
    for expression in expressions:
        inputs = [{"x": x} for x in VALUES if (expression, x) != ("a|int", "1e20")]  # beyond 64 bits
        found += differences_on_values(load, expression, inputs)
    assert found == []


def test_random_white_space_control(load):
    draw = random.Random(1)

    def tag(left, inside, right):
        return (
            left
            + draw.choice(["", "", "-", "+"])
            + inside
            + draw.choice(["", "", "-", "+"][: 3 + (right != "}}")])
            + right
        )

    def text():
        return "".join(draw.choices([" ", "\t", "\n", "\n", "\r\n", "\r", "x", "\u00a0", "{ "], k=draw.randrange(4)))

    def piece():
        return text() + draw.choice(
            [
                tag("{{", " 1 ", "}}"),
                tag("{#", " c ", "#}"),
                tag("{%", " if true ", "%}") + text() + tag("{%", " endif ", "%}"),
                tag("{%", " raw ", "%}") + text() + "{{ x }}" + text() + tag("{%", " endraw ", "%}"),
            ]
        )

    assert [found for _ in range(300) for found in differences(load, piece() + piece() + text())] == []


def test_random_slices_and_string_methods(load):
    draw = random.Random(2)
    calls = """split(s) split(s,i) split(none,i) rsplit(s,i) rsplit(none,i) strip(s) lstrip(s) rstrip() replace(s,'x')
        replace(s,s*2,i) find(s,i,j) rfind(s,i) index(s) count(s,i,j) startswith(s,i) endswith(s,i,j) partition(s)
        rpartition(s) center(i) zfill(i) rjust(i,'é') removeprefix(s) removesuffix(s) splitlines(i) title() istitle()"""
    forms = [f"t.{call}" for call in calls.split()] + ["t[i:j]", "t[i:j:k]", "(t|list)[i::k]", "range(9)[i:j:k]|list"]
    inputs = [
        {
            "t": "".join(draw.choices("aaAé🌍 \n-", k=draw.randrange(8))),
            "s": "".join(draw.choices("aaé🌍 ", k=draw.randrange(3))),
            **{name: draw.randrange(-6, 9) for name in "ijk"},
        }
        for _ in range(150)
    ]
    assert [found for form in forms for found in differences(load, "{{ [" + form + "] }}", inputs)] == []


@pytest.mark.parametrize(
    "method", ["upper", "lower", "title", "capitalize", "swapcase", "casefold", "isalpha", "strip"]
)
def test_case_of_every_letter(method, render):
    # Only characters of Unicode 3.2, so that the versions of Python's tables and of utf8proc's do not matter.
    known = [chr(code) for code in range(0x2500) if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]
    letters = [c for c in [*known, *"ﬀﬁﬃﬆ\u3000𐐀𐐨"] if c.isspace() or c.upper() != c.lower()]
    found = json.loads(render(f"[{{% for c in s %}}{{{{ c.{method}()|tojson }}}},{{% endfor %}}0]", {"s": letters}))
    assert [(c, ours) for c, ours in zip(letters, found, strict=False) if ours != getattr(c, method)()] == []


def test_time_of_day(render):
    form = "%d %b %Y, %A %-d/%m é%%%z"
    before = datetime.now().strftime(form)
    assert render("{{ strftime_now(form) }}", {"form": form}) in (before, datetime.now().strftime(form))


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("\n{% include 'x' %}", "unsupported", "line 2: the tag 'include' is not supported"),
        ("\n\n{{ 'a'|wordwrap }}", "unsupported", "line 3: the filter 'wordwrap' is not supported"),
        ("{{ 1|nosuch }}", "unsupported", "there is no filter named 'nosuch'"),
        ("{{ 'a'.encode() }}", "unsupported", "'encode' is not supported"),
        ("{{ 2 ** 64 }}", "unsupported", "beyond 64 bits"),
        ("{{ 1 +\n nobody.name }}", "format", "line 2: 'nobody' is undefined"),
        ("{{ messages[0].tools.x }}", "format", "the dict has no attribute 'tools'"),
        ("{{ [].append(1) }}", "format", "'append' would change a list"),
        ("{{ 'a' + 1 }}", "format", "cannot apply '+' to str and int"),
        ("\n{% if 1 %}\n\nx", "format", "needs 'endif'"),
        ("{% for x in y %}{% endif %}", "format", "unknown tag 'endif'; the block that is open needs 'endfor'"),
        ("\r\n{{ raise_exception('No ' ~ 'way') }}", "format", "line 2: the template refused the request: No way"),
        ("{{ namespace(_a=1) }}", "format", "starts with an underscore"),
    ],
)
def test_errors_name_their_cause(source, status, message, render):
    with pytest.raises(HeadraceError, match=re.escape(message)) as caught:
        render(source)
    assert caught.value.status == status

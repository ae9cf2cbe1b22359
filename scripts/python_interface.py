"""The Python package's lines of the interface, read from its source, so that no library need be built or loaded."""

import ast
from collections.abc import Iterator
from pathlib import Path

MODULES = {"headrace": "__init__.py", "headrace.ops": "ops.py", "headrace.ray": "ray/__init__.py"}
NO_DEFAULT = "required"


def parse(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


def constant(module: ast.Module, name: str) -> list[str]:
    [value] = [
        node.value for node in module.body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
    ]
    return list(ast.literal_eval(value))


def definitions(path: Path) -> dict[str, ast.stmt]:
    """A module's classes and functions, with those that it takes from a module beside it."""
    found: dict[str, ast.stmt] = {}
    for node in parse(path).body:
        if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module:
            theirs = definitions(path.with_name(f"{node.module}.py"))
            found |= {alias.name: theirs[alias.name] for alias in node.names if alias.name in theirs}
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = node
    return found


def function_lines(name: str, function: ast.FunctionDef) -> Iterator[str]:
    def default(value: ast.expr | None) -> str:
        return f"default {ast.unparse(value)}" if value else NO_DEFAULT

    yield f"python {name}: function"
    arguments = function.args
    placed = [argument.arg for argument in arguments.args if argument.arg != "self"]
    values = [None] * (len(placed) - len(arguments.defaults)) + arguments.defaults
    for place, (parameter, value) in enumerate(zip(placed, values, strict=True), 1):
        yield f"python {name}({parameter}): place {place}, {default(value)}"
    for keyword, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield f"python {name}({keyword.arg}): by name, {default(value)}"


def class_lines(name: str, kind: ast.ClassDef) -> Iterator[str]:
    yield f"python {name}: class"
    for node in kind.body:
        if isinstance(node, ast.AnnAssign):
            yield f"python {name}.{ast.unparse(node.target)}: attribute"
        elif isinstance(node, ast.FunctionDef) and (node.name.endswith("__") or not node.name.startswith("_")):
            decorators = set(map(ast.unparse, node.decorator_list))
            if "property" in decorators:
                yield f"python {name}.{node.name}: attribute"
            elif "overload" not in decorators:
                yield from function_lines(f"{name}.{node.name}", node)


def python_lines(package: Path) -> Iterator[str]:
    for module, file in MODULES.items():
        known = definitions(package / file)
        for name in constant(parse(package / file), "__all__"):
            if isinstance(node := known.get(name), ast.ClassDef):
                yield from class_lines(f"{module}.{name}", node)
            elif isinstance(node, ast.FunctionDef):
                yield from function_lines(f"{module}.{name}", node)
            else:
                yield f"python {module}.{name}"

    options = definitions(package / "_options.py")
    for method, name in (("generate", "Options"), ("chat", "Options"), ("chat", "ChatOptions")):
        keys = (node.target for node in ast.iter_child_nodes(options[name]) if isinstance(node, ast.AnnAssign))
        yield from (f"python headrace.Model.{method}({ast.unparse(key)}): by name, default None" for key in keys)

    yield from (f"argument headrace.ray:app {name}" for name in constant(parse(package / "ray/_settings.py"), "NAMES"))
    for call in ast.walk(parse(package / "ray/__main__.py")):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".add_argument"):
            yield from (f"flag headrace.ray {word}" for word in map(ast.literal_eval, call.args) if word[0] == "-")

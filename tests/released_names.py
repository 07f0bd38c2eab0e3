"""Lists a release's public names from its source: `python tests/released_names.py CHECKOUT`.

Each line is `module: name name ...`. A name is `CONSTANT`, `Class`, `Class.attribute`, `function(a,b)` or
`Class.method(a,b)`. The arguments of a class's constructor follow the class's own name.
"""

import ast
import sys
from pathlib import Path


def signature(name, function):
    arguments = [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]
    return f"{name}({','.join(argument for argument in arguments if argument not in ('self', 'cls'))})"


def assigned(node):
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)]


def class_names(node):
    fields = [part.target.id for part in node.body if isinstance(part, ast.AnnAssign)]
    markers = " ".join(map(ast.unparse, [*node.decorator_list, *node.bases]))
    methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
    if "__init__" in methods:
        yield signature(node.name, methods["__init__"])
    elif "dataclass" in markers or "NamedTuple" in markers:
        yield f"{node.name}({','.join(fields)})"
    else:
        yield node.name
    for name, method in methods.items():
        if not name.startswith("_"):
            is_property = any("property" in ast.unparse(decorator) for decorator in method.decorator_list)
            yield f"{node.name}.{name}" if is_property else signature(f"{node.name}.{name}", method)


def public_names(source):
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (name for name in assigned(node) if name.isupper() and not name.startswith("_"))
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            is_command = any(ast.unparse(decorator).startswith("command(") for decorator in node.decorator_list)
            yield node.name if is_command else signature(node.name, node)  # Hydra supplies a command's argument
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from class_names(node)


if __name__ == "__main__":
    package = Path(sys.argv[1], "pipeline")
    for file in sorted(package.rglob("*.py")):
        place = ".".join(file.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
        names = list(public_names(file.read_text()))
        if names and place not in ("__init__", "moved"):
            print(f"{place}: {' '.join(names)}")

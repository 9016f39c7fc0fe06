"""No module uses a private name that belongs to another package. import-linter checks the order of the layers."""

import ast
from collections import defaultdict

import made

# Other people's private names that we use knowingly. The code that uses each says what backs it.
FOREIGN = {"_lazy_clone", "_cache", "_load_overload", "_cache_file", "_metadata", "_C", "_policies"}
FOREIGN |= {"_get_iterator", "_sampler"}
FOREIGN |= {"_combined_loader", "_combined_loader_states_to_load", "_load_combined_loader_states"}
NAMEDTUPLE = {"_replace", "_fields"}  # public in spite of their names


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def trespasses(sources):
    """``sources`` maps paths to code. Yields each use or override of a private name of another package."""
    trees = {path: ast.parse(code) for path, code in sources.items()}
    package = {path: "/".join(path.split("/")[: 2 if path.startswith("emnist_io") else 1]) for path in sources}
    defined, methods = defaultdict(set), {}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                defined[package[path]].add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[package[path]].add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined[package[path]].update([node.attr] * (getattr(node.value, "id", "") == "self"))
            if isinstance(node, ast.ClassDef):
                methods[node.name] = package[path], {getattr(each, "name", "") for each in node.body}
    for path, tree in trees.items():
        allowed = defined[package[path]] | FOREIGN | NAMEDTUPLE
        for node in ast.walk(tree):
            names = [node.attr] if isinstance(node, ast.Attribute) else []
            names += [each.name for each in node.names] if isinstance(node, ast.ImportFrom) else []
            names = [name for name in names if name not in allowed]
            for base in node.bases if isinstance(node, ast.ClassDef) else ():
                owner, inherited = methods.get(getattr(base, "id", ""), (package[path], set()))
                names += sorted(inherited & methods[node.name][1]) if owner != package[path] else []
            yield from (f"{path}:{node.lineno}: {name}" for name in names if is_private(name))


def test_no_module_uses_another_packages_private_names():
    paths = [path for root in ("emnist_io", "train", "benchmarks") for path in (made.ROOT / root).rglob("*.py")]
    assert list(trespasses({str(path.relative_to(made.ROOT)): path.read_text() for path in paths})) == []


def test_the_check_sees_attributes_imports_and_overrides():
    sources = {
        "emnist_io/a/one.py": "class A:\n def _hook(self): self._state = 1\n_LIMIT = 1",
        "emnist_io/a/two.py": "from .one import _LIMIT\nA()._state",
        "emnist_io/b/three.py": "from ..a.one import _LIMIT\nA()._state\nclass B(A):\n def _hook(self): pass",
    }
    assert sorted(trespasses(sources)) == [
        f"emnist_io/b/three.py:{each}" for each in ("1: _LIMIT", "2: _state", "3: _hook")
    ]

"""Looks up names in a version of vLLM by parsing its source. Nothing is imported, so torch is not needed."""

import ast
import re
from functools import cache, cached_property
from importlib.util import resolve_name
from typing import NamedTuple

_SCOPES = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class Missing(Exception):
    pass


class Found(NamedTuple):
    """`node` is a module, a class, a function, or the statement that binds any other name."""

    module: str
    node: ast.AST


class Source:
    def __init__(self, folder, edit=lambda module, text: text):
        """`folder` holds the `vllm` package. `edit` may change a module's text before it is parsed."""
        self._edit = edit
        self._bindings = cache(_bindings)
        self._folder = folder
        self._module = cache(self._parse)

    def find(self, name):
        """Takes a dotted name, from `vllm` or from `state`, which holds the serving classes. Raises Missing."""
        first, *rest = name.replace(":", ".").split(".")
        if first == "state":
            found = self._handler(rest.pop(0))
        else:
            # Reading only the deepest module saves parsing the packages above it.
            depth = max(n for n in range(len(rest) + 1) if not n or self._path(".".join([first, *rest[:n]])))
            found = self._module(".".join([first, *rest[:depth]]))
            rest = rest[depth:]
        for part in rest:
            found = self._member(found, part)
        return found

    def has(self, name):
        try:
            self.find(name)
        except Missing:
            return False
        return True

    def parameters(self, method):
        _, *parameters = self.find(method).node.args.args
        return [parameter.arg for parameter in parameters]

    def _path(self, module):
        stem = self._folder.joinpath(*module.split("."))
        return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.exists()), None)

    def _parse(self, module):
        if not self._path(module):
            raise Missing(module)
        return Found(module, ast.parse(self._edit(module, self._path(module).read_text())))

    def _member(self, owner, name):
        if node := self._bindings(owner.node).get(name):
            return self._follow(Found(owner.module, node), name)
        if isinstance(owner.node, ast.ClassDef):
            for base in owner.node.bases:
                base = ast.unparse(base).partition("[")[0]
                if self.has(f"{owner.module}.{base}.{name}"):
                    return self.find(f"{owner.module}.{base}.{name}")
        raise Missing(name)

    def _follow(self, found, name):
        """An import from elsewhere in vLLM counts only if its target exists."""
        if not isinstance(found.node, ast.ImportFrom):
            return found
        is_package = self._path(found.module).name == "__init__.py"
        package = found.module if is_package else found.module.rpartition(".")[0]
        origin = resolve_name("." * found.node.level + (found.node.module or ""), package)
        if origin.partition(".")[0] != "vllm":
            return found
        original = next(alias.name for alias in found.node.names if (alias.asname or alias.name) == name)
        return self.find(f"{origin}.{original}")

    @cached_property
    def _handlers(self):
        """For each attribute that vLLM gives its server's state, the module that does so and the class."""
        handlers = {}
        for path in sorted(self._folder.glob("vllm/entrypoints/**/*.py")):
            module = ".".join(path.relative_to(self._folder).with_suffix("").parts)
            for name, kind in re.findall(r"^ +state\.(\w+) = \(?\s*([A-Z]\w+)\(", path.read_text(), re.MULTILINE):
                handlers.setdefault(name, (module, kind))
        return handlers

    def _handler(self, name):
        if name not in self._handlers:
            raise Missing(name)
        module, kind = self._handlers[name]
        # Most of these classes are imported inside a function.
        for node in ast.walk(self._module(module).node):
            if isinstance(node, ast.ImportFrom) and kind in (alias.name for alias in node.names):
                return self._follow(Found(module, node), kind)
        raise Missing(kind)


def _bindings(scope):
    """The names of a module, class or function. A class also has those that its methods set on `self`."""
    names = {}
    for node in _statements(scope):
        if isinstance(node, _SCOPES):
            names[node.name] = node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names |= {alias.asname or alias.name: node for alias in node.names}
        for target in _targets(node):
            if isinstance(target, ast.Name):
                names.setdefault(target.id, node)
        if isinstance(scope, ast.ClassDef) and isinstance(node, _SCOPES):
            for target in (target for inner in _statements(node) for target in _targets(inner)):
                if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                    names.setdefault(target.attr, target)
    return names


def _statements(scope):
    """Those of a scope, at any depth of `if` or `try`, and not those of the scopes inside it."""
    for field in ("body", "handlers", "orelse"):
        for node in getattr(scope, field, ()):
            yield node
            if not isinstance(node, _SCOPES):
                yield from _statements(node)


def _targets(node):
    if isinstance(node, ast.AnnAssign):
        return [node.target]
    targets = node.targets if isinstance(node, ast.Assign) else []
    return [each for target in targets for each in getattr(target, "elts", [target])]

"""The layout of docs/internals.md, checked on the source: who may import whom, and whose names are private."""

import ast
import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A package imports only from the rows below its own. "public" is exl_antislop/__init__.py.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"server"},
    {"public"},
    {"compat"},
    {"client", "batch", "translate", "chart"},
    {"ocr", "slop"},
    {"engine"},
    {"generation"},
    {"sampling"},
    {"backends"},
    {"tokenizers"},
    {"models"},
    {"runtime", "text"},
    {"fields", "files", "logits", "progress"},
    {"limits"},
    {"errors"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}

BENEATH_ENGINE = ["engine", "generation", "sampling", "backends", "runtime", "tokenizers", "models"]
# Engine, and the types that its methods take and return.
ENGINE_INTERFACE = [
    "engine.engine",
    "engine.scheduler.Status",
    "generation.request.settings",
    "generation.events",
    "generation.loop.Generation",
    "generation.request.prepare.Request",
    "models.options.LoadOptions",
    "tokenizers.base.Tokenizer",
]


@dataclass(frozen=True)
class Module:
    name: str
    tree: ast.Module
    parent: str  # what a relative import starts from

    @property
    def package(self):
        return package_of(self.name)

    def imports(self):
        """The dotted name of all that it imports, inside functions too."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), self.parent)
                yield from (f"{source}.{alias.name}" for alias in node.names)

    def private_members(self):
        """The private names that its classes and functions define."""
        names = set()
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                names.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
                names.add(node.attr)
        return set(filter(is_private, names))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def is_within(name, *parents):
    return any(name == parent or name.startswith(parent + ".") for parent in parents)


def package_of(name):
    """Our name for the package that holds a dotted name. For another project, its own."""
    top, _, rest = name.partition(".")
    if top == "exl_antislop_server":
        return "server"
    if top != "exl_antislop":
        return top
    second = rest.partition(".")[0]
    return second if second in submodules() else "public"


@cache
def submodules():
    return {found.name for found in pkgutil.iter_modules([ROOT / "exl_antislop"])}


@cache
def modules_in(folder):
    modules = []
    for path in sorted((ROOT / folder).rglob("*.py")):
        *parents, stem = path.relative_to((ROOT / folder).parent).with_suffix("").parts
        name = ".".join(parents if stem == "__init__" else [*parents, stem])
        modules.append(Module(name, ast.parse(path.read_bytes()), ".".join(parents)))
    assert modules, f"there is no source in {folder}"
    return modules


def product():
    return modules_in("exl_antislop") + modules_in("server/exl_antislop_server")


def upward_imports(modules):
    found = []
    for module in modules:
        for name in module.imports():
            target = package_of(name)
            is_ours = is_within(name, "exl_antislop", "exl_antislop_server")
            if not is_ours or target == module.package or name == "exl_antislop.__version__":
                continue
            if DEPTH[target] <= DEPTH[module.package]:
                found.append(f"{module.name} imports {name}")
    return found


def foreign_private_names(modules):
    members = {module.name: module.private_members() for module in product()}
    found = []
    for module in modules:
        for name in module.imports():
            if package_of(name) in DEPTH.keys() - {module.package} and any(map(is_private, name.split("."))):
                found.append(f"{module.name} imports {name}")
        others = [names for name, names in members.items() if package_of(name) != module.package]
        foreign = set().union(*others) - module.private_members()
        for node in ast.walk(module.tree):
            if isinstance(node, ast.Attribute) and node.attr in foreign and not is_own(node):
                found.append(f"{module.name} uses {ast.unparse(node)}")
    return found


def test_every_package_has_its_place():
    assert {module.package for module in product()} == set(DEPTH)


def test_imports_point_down():
    assert upward_imports(product()) == []


@pytest.mark.parametrize(
    ("package", "shunned", "excepted"),
    [
        ("server", [*BENEATH_ENGINE, "text"], ENGINE_INTERFACE),
        ("translate", BENEATH_ENGINE, ENGINE_INTERFACE),
        ("batch", BENEATH_ENGINE, ENGINE_INTERFACE),
        ("client", BENEATH_ENGINE, ["generation.events"]),
        ("ocr", BENEATH_ENGINE, []),
        ("slop", BENEATH_ENGINE, []),
        ("generation", ["backends", "runtime", "models", "files"], []),
        ("sampling", ["backends", "runtime", "models", "files", "text"], []),
        ("backends", ["text"], []),
    ],
)
def test_a_package_knows_only_what_its_job_needs(package, shunned, excepted):
    imported = {name for module in product() if module.package == package for name in module.imports()}
    ours = [name.removeprefix("exl_antislop.") for name in imported if is_within(name, "exl_antislop")]
    assert ours
    assert [name for name in ours if is_within(name, *shunned) and not is_within(name, *excepted)] == []


@pytest.mark.parametrize("package", ["text", "sampling", "generation"])
def test_the_loop_needs_no_model_runtime_and_no_event_loop(package):
    imported = {name for module in product() if module.package == package for name in module.imports()}
    assert [name for name in imported if is_within(name, "torch", "transformers", "asyncio")] == []


def test_private_names_stay_in_their_package():
    assert foreign_private_names(product() + modules_in("benchmarks") + modules_in("examples")) == []


@pytest.mark.parametrize(
    ("check", "source", "finding"),
    [
        (upward_imports, "def f():\n from ..engine import job", "imports exl_antislop.engine.job"),
        (upward_imports, "from .. import Engine", "imports exl_antislop.Engine"),
        (upward_imports, "import exl_antislop_server.run", "imports exl_antislop_server.run"),
        (foreign_private_names, "from ..errors import _SHORT", "imports exl_antislop.errors._SHORT"),
        (foreign_private_names, "self.engine._scheduler.close()", "uses self.engine._scheduler"),
    ],
)
def test_the_checks_notice_a_breach(check, source, finding):
    module = Module("exl_antislop.text.breach", ast.parse(source), "exl_antislop.text")
    assert check([module]) == [f"exl_antislop.text.breach {finding}"]

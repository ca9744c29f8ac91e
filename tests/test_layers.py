"""The architecture of docs/code.md, read from the syntax tree."""

import ast
import graphlib
import re
from pathlib import Path

import jaxreg

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jaxreg").rglob("*.py")
}
TREES = {name: ast.parse(path.read_text()) for name, path in FILES.items() if name != "jaxreg"}
LAYERS = re.findall(r"^\|`(\w+)/`", (ROOT / "docs" / "code.md").read_text(), re.MULTILINE)


def imports(tree):
    """Every module that is imported, also in a function or for type checkers alone."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in FILES else node.module


def own_imports(tree):
    return {module for module in imports(tree) if module.partition(".")[0] == "jaxreg"}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_the_map_lists_every_folder():
    assert sorted(LAYERS) == sorted({name.split(".")[1] for name in TREES})


def test_imports_point_one_way():
    for name, tree in TREES.items():
        for module in own_imports(tree):
            assert module != "jaxreg" and layer(module) <= layer(name), f"{name} imports {module}"


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: own_imports(tree) for name, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(TREES)


def test_the_functional_layer_needs_no_optional_package():
    optional = {"formulaic", "matplotlib", "pandas", "polars", "sklearn"}
    for name, tree in TREES.items():
        if layer(name) < LAYERS.index("formula"):
            assert not optional & {module.partition(".")[0] for module in imports(tree)}, name


def class_tests(tree):
    """The nodes that name a class which something is tested against."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, classes]):
                yield from ast.walk(classes)
            case ast.Compare(left=ast.Call(func=ast.Name("type")), comparators=[classes]):
                yield from ast.walk(classes)
            case ast.MatchClass(cls=classes):
                yield classes


def subclass_names(cls):
    return {name for sub in cls.__subclasses__() for name in {sub.__name__, *subclass_names(sub)}}


def test_only_families_ask_for_the_class_of_a_family():
    kinds = subclass_names(jaxreg.Family)
    assert "Cox" in kinds
    found = [
        f"{name}:{node.lineno}"
        for name, tree in TREES.items()
        if not name.startswith("jaxreg.families")
        for node in class_tests(tree)
        if getattr(node, "id", getattr(node, "attr", None)) in kinds
    ]
    assert not found


ITERATIVE = {"cond", "eig", "eigh", "eigh_tridiagonal", "eigvals", "eigvalsh", "lstsq"}
ITERATIVE |= {"matrix_norm", "matrix_rank", "pinv", "polar", "schur", "sqrtm", "svd", "svdvals"}


def iterative_factorisations(tree):
    """JAX's routines that hold one, however they are reached."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, attr=name) if name in ITERATIVE:
                if re.fullmatch(r"(?!np\.).*linalg", ast.unparse(owner)):
                    yield node
            case ast.ImportFrom(module=module, names=names) if re.match(r"jax\..*linalg", module):
                yield from (alias for alias in names if alias.name in ITERATIVE)


def test_iterative_factorisations_go_through_the_check_for_nan():
    users = {name for name, tree in TREES.items() if any(iterative_factorisations(tree))}
    assert users == {"jaxreg._core.numeric"}

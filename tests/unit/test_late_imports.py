import ast

from tests.support.paths import ROOT

MAX_LATE_IMPORTS = 30


def test_function_level_imports_are_limited_to_loading_boundaries():
    late_imports = {
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "tokvcr").rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom) and " tokvcr" in ast.unparse(node)
    }
    assert 0 < len(late_imports) <= MAX_LATE_IMPORTS, sorted(late_imports)

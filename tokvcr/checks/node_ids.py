"""Builds and parses node ids such as `tests/test_a.py::TestB::test_c[parameter]`."""

import os
import sys
from pathlib import Path
from traceback import walk_stack


def get_file(node: str) -> str:
    return node.partition("::")[0]


def get_qualified_name(node: str) -> str:
    """Return the classes and the function, without parameters. Empty for a file."""
    return node.partition("::")[2].partition("[")[0]


def get_function_id(node: str) -> str:
    """Return the node id without parameters."""
    return f"{get_file(node)}::{get_qualified_name(node)}"


def list_ancestors(node: str) -> list[str]:
    """Return the ids of the session, directories, file and classes that contain `node`."""
    path, *names = node.partition("[")[0].split("::")
    segments = path.split("/")
    directories = ["/".join(segments[:count]) for count in range(len(segments))]
    return [".", *directories, *("::".join((path, *names[:count])) for count in range(len(names)))]


def get_caller_id(root: Path, *, is_pytest: bool) -> str:
    """Return the id that pytest would give the calling test, or `file::<function>` for any other caller."""
    callers = [
        frame
        for frame, _ in walk_stack(sys._getframe())
        if frame.f_globals.get("__name__", "").partition(".")[0] != "tokvcr"
    ]
    # Under pytest the caller is a fixture or an import, whatever its name.
    tests = [] if is_pytest else [frame for frame in callers if frame.f_code.co_name.startswith("test")]
    frame = (tests or callers)[0]
    file, name = frame.f_code.co_filename, frame.f_code.co_name
    if not tests:
        name = f"<{name.strip('<>')}>"
    elif "self" in frame.f_locals:
        test_class = type(frame.f_locals["self"])
        file = getattr(sys.modules.get(test_class.__module__), "__file__", None) or file
        name = "::".join((*test_class.__qualname__.rpartition("<locals>.")[2].split("."), name))
    return f"{os.path.relpath(os.path.realpath(file), root).replace(os.sep, '/')}::{name}"

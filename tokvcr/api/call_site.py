"""Finds the settings for code that runs outside pytest, from the file of the calling test or script."""

import os
import sys
from pathlib import Path
from traceback import walk_stack

import tokvcr
from tokvcr.config.discovery import ProjectFinder, find_repository_root
from tokvcr.config.settings import Settings, parse_settings
from tokvcr.engine.ipc import get_parent_settings

_LIBRARY_MODULES = sys.stdlib_module_names | {"tokvcr"}


def load_caller_settings() -> Settings:
    if settings := get_parent_settings():
        return settings
    finder = ProjectFinder()
    file, is_test = _find_caller()
    if file is None:
        return parse_settings(finder.find_project(Path.cwd()))
    project = finder.find_project(Path(os.path.realpath(file)).parent)
    has_changed_directory = os.getcwd() != tokvcr._INITIAL_DIRECTORY
    if has_changed_directory or not is_test:
        working_project = finder.find_project(Path.cwd())
        # A script outside every project works on the project that it is run in, as a command does.
        is_adopted = not is_test and project.is_inferred and not working_project.is_inferred
        # `os.chdir` selects a configured project, but never moves a test within its own source tree.
        is_selected = has_changed_directory and working_project.has_own_table
        if is_adopted or (is_selected and not (is_test and _are_related(project.root, working_project.root))):
            project = working_project
    return parse_settings(project)


def _are_related(test_root: Path, other_root: Path) -> bool:
    return test_root.is_relative_to(other_root) or other_root.is_relative_to(
        find_repository_root(test_root) or test_root
    )


def _find_caller() -> tuple[str | None, bool]:
    """Return a file, and whether it defines a test. A helper or base class may be another project's."""
    test_case = getattr(sys.modules.get("unittest"), "TestCase", ())
    files = []
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_argcount and frame.f_code.co_varnames[0] in ("self", "cls"):
            receiver = frame.f_locals.get(frame.f_code.co_varnames[0])
            owner = receiver if isinstance(receiver, type) else type(receiver)
            module_file = getattr(sys.modules.get(owner.__module__), "__file__", None)
            if issubclass(owner, test_case) and _is_user_file(module_file):
                return module_file, True
        name, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if name.partition(".")[0] not in _LIBRARY_MODULES - {"test"} and _is_user_file(file):
            if os.path.basename(file).startswith("test"):
                return file, True
            files.append(file)
    # The outermost is the script.
    return (files[-1] if files else None), False


def _is_user_file(file: str | None) -> bool:
    installed = (os.path.dirname(os.__file__), os.path.dirname(sys.executable) + os.sep)
    return bool(file and file.endswith(".py") and "-packages" not in file and not file.startswith(installed))

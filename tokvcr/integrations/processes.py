"""Makes a child process join the run, even with a replaced environment or an older fork server."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from tokvcr import state
from tokvcr.errors import FixtureMiss
from tokvcr.patching.wrappers import get_required, raise_unsupported_sdk, wrap_method

# The indexes of `Popen`'s documented parameters, after `args`.
_PARAMETER_INDEXES = {"executable": 1, "cwd": 8, "env": 9}


def patch(subprocess: ModuleType) -> None:
    wrap_method(subprocess.Popen, "__init__", _init_popen)


def patch_multiprocessing(module: ModuleType) -> None:
    wrap_method(module.BaseProcess, "start", _start_process)


def _init_popen(original: Any, popen: Any, /, args: Any, *positional: Any, **kwargs: Any) -> None:
    executable, cwd, env = (
        positional[index] if len(positional) > index else kwargs.get(name)
        for name, index in _PARAMETER_INDEXES.items()
    )
    if isinstance(args, Iterator):
        args = list(args)
    env, env_index = _add_run_variable(env, [args, executable or ()], cwd), _PARAMETER_INDEXES["env"]
    if len(positional) > env_index:
        positional = (*positional[:env_index], env, *positional[env_index + 1 :])
    else:
        kwargs["env"] = env
    original(popen, args, *positional, **kwargs)


def _add_run_variable(env: Any, commands: list[Any], cwd: Any) -> Any:
    """An empty value excludes the child from the run. A command that cannot run Python gets no value."""
    if state.sessions:
        state.sessions[-1].select_project()
    if env is None and state.RUN_VARIABLE in os.environ:
        return None
    variables = os.environ if env is None else env
    should_set = variables.get(state.RUN_VARIABLE)
    if should_set is None and state.get_handler():
        from tokvcr.integrations.commands import may_run_python

        should_set = any(may_run_python(command, cwd, variables) for command in commands)
    if should_set and (handler := state.get_current_handler()):
        return {**variables, state.RUN_VARIABLE: handler.describe_run()}
    return env


def _start_process(original: Any, process: Any) -> None:
    if handler := state.get_current_handler():
        process._tokvcr_run = _JoinRunOnUnpickle(handler.join_run, handler.describe_run())
        # A `Pool` endlessly replaces a worker whose initializer raises. The miss fails the test anyway.
        _wrap_pool_initializer(process)
    original(process)


def _wrap_pool_initializer(process: Any) -> None:
    """If `process` is a `multiprocessing.Pool` worker, suppress a miss in its initializer."""
    # A `Process` subclass may lack the attribute, but a pool's worker has it.
    target: Any = getattr(process, "_target", None)
    if getattr(target, "__module__", None) != "multiprocessing.pool":
        return
    if "initializer" not in target.__code__.co_varnames:
        raise_unsupported_sdk("multiprocessing", "pool.worker(initializer)")
    index = target.__code__.co_varnames.index("initializer")
    args = get_required("multiprocessing", process, "_args")
    if args[index]:
        process._args = (*args[:index], partial(_suppress_miss, args[index]), *args[index + 1 :])


class _JoinRunOnUnpickle:
    """The spawn and forkserver start methods pickle the `Process`, and with it this attribute."""

    def __init__(self, join_run: Callable[[str], None], description: str) -> None:
        self._join_run, self._description = join_run, description

    def __reduce__(self) -> tuple[Any, ...]:
        return self._join_run, (self._description,)


def _suppress_miss(initializer: Callable[..., object], *args: Any) -> None:
    with suppress(FixtureMiss):
        initializer(*args)

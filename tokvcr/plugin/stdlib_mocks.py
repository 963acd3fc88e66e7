"""Detects a test's mocks of the standard library functions that measuring a request calls."""

import builtins
import hashlib
import io
import json
import os
import re
import sys
from pathlib import Path
from types import FunctionType

_NAMESPACES = (builtins, hashlib, io, json, os, os.path, re, Path)


def has_stdlib_mocks() -> bool:
    """A wrapper from an installed package, such as BlockBuster, calls the original and is not a mock."""
    mock_module = sys.modules.get("unittest.mock")
    mock_types = (mock_module.NonCallableMock,) if mock_module else ()
    return any(
        _is_test_function(value) if type(value) is FunctionType else issubclass(type(value), mock_types)
        for namespace in _NAMESPACES
        for value in list(vars(namespace).values())
    )


def _is_test_function(function: FunctionType) -> bool:
    # With `autospec=True`, a mock is a function that has the attributes of a mock.
    if "assert_called" in vars(function):
        return True
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return package not in sys.stdlib_module_names and "-packages" not in function.__code__.co_filename

"""Requests, path roots and recorders for tests that need no SDK and no service."""

import re
from pathlib import Path

from tests.support.builders import MODEL, build_body
from tests.support.seeding import SeedingRecorder
from tokvcr.config.settings import Settings
from tokvcr.core.request import CountRequest
from tokvcr.normalization.dehydration import dehydrate
from tokvcr.normalization.path_roots import build_path_roots
from tokvcr.storage.request_copy import build_request_copy, join_lines

SETTINGS = Settings(Path("/home/ana/shop"), Path("/home/ana/shop/fixtures"))


def build_roots(root, home="/home/ana", *, working_directory=None, temp=(), tests=()):
    return build_path_roots(root, working_directory or root, [home], temp, tests)


LINUX = build_roots("/home/ana/shop")


def build_request(content="Hello", **fields):
    return CountRequest("direct", MODEL, build_body(content, **fields))


def build_settings(**rules):
    return SETTINGS._replace(dehydrate={name: re.compile(rule) for name, rule in rules.items()})


def compute_key(request, roots=LINUX, settings=SETTINGS, version=2):
    """`request` may also be the content of a message."""
    request = request if isinstance(request, CountRequest) else build_request(request)
    return dehydrate(request, settings, roots, version).key


def compute_format_1_key(request, settings=SETTINGS):
    return compute_key(request, settings=settings, version=1)


def mask_content(content, roots=LINUX, settings=SETTINGS):
    """Return a message's `content` as its fixture would store it."""
    copy = build_request_copy(dehydrate(build_request(content), settings, roots).masked_json, ())
    return join_lines(copy)["messages"][0]["content"]


def create_recorder(directory, *, recording=False, refresh=False, **settings):
    return SeedingRecorder(SETTINGS._replace(dir=directory, **settings), recording=recording, refresh=refresh)

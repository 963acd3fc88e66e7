from tests.support.cli import cli, count, root  # noqa: F401

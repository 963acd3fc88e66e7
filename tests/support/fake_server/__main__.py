"""Run a command with every Claude client directed to a fake server, whose counts are synthetic."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.environment import remove_provider_variables
from tests.support.fake_server import FakeServer


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.support.fake_server", description=__doc__)
    parser.add_argument("--script", type=Path, help="a JSON list of replies to generation requests")
    parser.add_argument("command", nargs="+", help="the command, after --")
    options = parser.parse_args()
    with FakeServer() as service:
        if options.script:
            service.script(*json.loads(options.script.read_text(encoding="utf-8")))
        return subprocess.call(options.command, env=remove_provider_variables(os.environ) | service.env())


if __name__ == "__main__":
    sys.exit(main())

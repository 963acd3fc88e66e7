"""Run as a script: records in forked children and kills each at a random moment.

After each kill, prints the exit status, the number of fixtures and the number of baselines.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import anthropic

import tokvcr

STORE_DIRECTORY = Path("fixtures")
KILL_COUNT, REQUEST_COUNT = map(int, sys.argv[1:])


def build_request(word_count):
    return {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": "word " * word_count}]}


def record_counts(on_recording):
    with anthropic.Anthropic() as client:
        for word_count in range(1, REQUEST_COUNT + 1):
            is_new = word_count > len(list(STORE_DIRECTORY.glob("token-count-*")))
            started = time.monotonic()
            with tokvcr.use(accept=True) as tokens:
                count = tokens.count(client=client, **build_request(word_count))
                assert count == word_count + 7
                if is_new:
                    count.assert_baseline(str(word_count))
            if is_new:
                on_recording(time.monotonic() - started)


def kill_while_recording(fraction):
    """Wait for one recording, then for `fraction` of its duration, and kill the child."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            record_counts(lambda seconds: os.write(writer, b"%16f" % seconds))
        finally:
            os._exit(1)
    os.close(writer)
    time.sleep(min(float(os.read(reader, 16)), 0.02) * fraction)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reader)
    return status


# Record once first, so that a child imports nothing.
with tokvcr.use("warm-up") as tokens, anthropic.Anthropic() as client:
    tokens.count(client=client, **build_request(1)).assert_baseline()

generator, previous_fixtures = random.Random(0), {}
for _ in range(KILL_COUNT):
    status = kill_while_recording(generator.random())
    fixtures = {file.name: file.read_bytes() for file in STORE_DIRECTORY.glob("token-count-*")}
    assert fixtures.items() >= previous_fixtures.items(), "an earlier fixture changed"
    previous_fixtures = fixtures
    records = (json.loads(file.read_bytes()) for file in STORE_DIRECTORY.glob("token-tests/*.json"))
    baselines = [baseline for record in records for baseline in record.get("baselines", ())]
    print(json.dumps([status, len(list(map(json.loads, fixtures.values()))), len(baselines)]))

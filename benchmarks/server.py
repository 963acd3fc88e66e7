"""Measures the start time of `tokvcr serve`, and its replays per CPU second. Needs Linux, for /proc."""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from benchmarks import prompts
from benchmarks.output import print_environment, print_table
from tokvcr.config.settings import load_settings
from tokvcr.core.request import CountRequest, CountResponse
from tokvcr.engine.recorder import Recorder

MODEL = "claude-sonnet-4-6"
CONNECTION_COUNTS = (1, 64)
# One for each connection, so that a count sent to the wrong connection is detected.
DISTINCT_REQUEST_COUNT = 64
TIMEOUT_SECONDS = 60


class Server(NamedTuple):
    process_id: int
    base_url: SplitResult


def build_schema_request(number: int, maximum: float = 1) -> prompts.Request:
    schema = {"type": "object", "properties": {"score": {"type": "number", "maximum": maximum}}}
    return prompts.build_small_request(number) | {"tools": [{"name": "rate", "input_schema": schema}]}


# By name: the builders of the recorded request and of the sent one.
WORKLOADS = {
    "small": (prompts.build_small_request,) * 2,
    "small, one tool": (build_schema_request,) * 2,
    "small, `2` for a recorded `2.0`": (
        lambda number: build_schema_request(number, 2.0),
        lambda number: build_schema_request(number, 2),
    ),
    "30 tools": (prompts.build_tool_request,) * 2,
    "document": (prompts.build_document,) * 2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="the most requests in a measurement")
    parser.add_argument("--seconds", type=float, default=4, help="the longest duration of a measurement")
    options = parser.parse_args()
    with TemporaryDirectory(prefix="tokvcr-benchmark-") as name:
        directory = Path(name)
        (directory / "pyproject.toml").write_text("[tool.tokvcr]\n")
        write_fixtures(directory)
        start_seconds = min(measure_start(directory) for _ in range(7))
        print(f"From process start to the first replay: {start_seconds:.2f} s.\n")
        heading = ["Request", "Bytes", *(f"Connections: {count}" for count in CONNECTION_COUNTS)]
        print_table(heading, (measure_workload(directory, workload, options) for workload in WORKLOADS))
    print("\nReplays per CPU second of the server.")
    print_environment("uvicorn", "httptools")


def write_fixtures(directory: Path) -> None:
    """The count of request `number` is `number + 1`, which is synthetic."""
    recorder = Recorder(load_settings(directory))
    for build_request, _ in WORKLOADS.values():
        for number in range(DISTINCT_REQUEST_COUNT):
            lookup = recorder.find(CountRequest("direct", MODEL, build_request(number)))
            recorder.record(lookup, CountResponse(number + 1))


@contextmanager
def start_server(directory: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "tokvcr", "serve", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=directory, env={"HOME": str(directory)}, **pipes) as process:
        try:
            variables = json.loads(process.stdout.readline())["env"]
            yield Server(process.pid, urlsplit(variables["ANTHROPIC_BASE_URL"]))
        finally:
            process.terminate()


def measure_start(directory: Path) -> float:
    start_time = time.perf_counter()
    with start_server(directory) as server:
        asyncio.run(send_load(server, [encode_request(server, prompts.build_small_request(0))], 1, 1))
        return time.perf_counter() - start_time


def measure_workload(directory: Path, workload: str, options: argparse.Namespace) -> list[str]:
    with start_server(directory) as server:
        build_request = WORKLOADS[workload][1]
        messages = [encode_request(server, build_request(number)) for number in range(DISTINCT_REQUEST_COUNT)]
        # Reads each fixture once.
        asyncio.run(send_load(server, messages, 1, len(messages)))
        row = [workload, f"{len(messages[0]):,}"]
        for connection_count in CONNECTION_COUNTS:
            start_seconds = read_cpu_seconds(server)
            load = send_load(server, messages, connection_count, options.requests, options.seconds)
            row.append(f"{asyncio.run(load) / (read_cpu_seconds(server) - start_seconds):,.0f}")
    return row


def encode_request(server: Server, request: prompts.Request) -> bytes:
    body = json.dumps({"model": MODEL, **request}).encode()
    lines = (
        f"POST {server.base_url.path}/v1/messages/count_tokens HTTP/1.1",
        f"Host: {server.base_url.netloc}",
        "Content-Type: application/json",
        "Anthropic-Version: 2023-06-01",
        f"Content-Length: {len(body)}",
    )
    return "\r\n".join((*lines, "", "")).encode() + body


async def send_load(
    server: Server,
    messages: list[bytes],
    connection_count: int,
    max_requests: int,
    max_seconds: float = TIMEOUT_SECONDS,
) -> int:
    """Check each response, and return how many there were."""
    queue, deadline = islice(cycle(enumerate(messages)), max_requests), time.monotonic() + max_seconds

    async def run_connection() -> int:
        reader, writer = await asyncio.open_connection(server.base_url.hostname, server.base_url.port)
        response_count = 0
        for number, message in queue:
            writer.write(message)
            header = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", header)[1]))
            if json.loads(body) != {"input_tokens": number + 1}:
                raise RuntimeError(f"Request {number} got the response {body!r}.")
            response_count += 1
            if time.monotonic() > deadline:
                break
        writer.close()
        return response_count

    async with asyncio.timeout(max_seconds + TIMEOUT_SECONDS):
        return sum(await asyncio.gather(*(run_connection() for _ in range(connection_count))))


def read_cpu_seconds(server: Server) -> float:
    """Return the user and system time of all of the server's threads."""
    fields = Path(f"/proc/{server.process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()

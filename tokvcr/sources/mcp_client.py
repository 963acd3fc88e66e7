"""Lists a server's tools with the `mcp` client, which is imported only when a server is contacted."""

import os
import pkgutil
import signal
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tokvcr.errors import TokvcrError
from tokvcr.sources.mcp_config import ServerConfig
from tokvcr.sources.mcp_listing import Listing, parse_listing

_STDERR_LINE_COUNT = 3
_MAX_STDERR_LENGTH = 500


def fetch_listing(config: ServerConfig, root: Path) -> Listing:
    """`root` is the working directory of a command, and is on `sys.path` for an in-process server."""
    try:
        import_module("mcp.client.client")
    except ImportError:
        raise TokvcrError("contacting a server requires mcp 2.3 or later. Install tokvcr[mcp].") from None
    import anyio

    future: Future[Listing] = Future()

    def run_client() -> None:
        try:
            future.set_result(anyio.run(_list_tools, config, root))
        except BaseException as error:
            future.set_exception(error)

    # The calling thread may already run an event loop. An in-process server can block its thread, which
    # is then abandoned. Any other client is joined, so that it always terminates its subprocess.
    is_in_process = bool(config.import_path)
    thread = threading.Thread(target=run_client, name="tokvcr-mcp", daemon=is_in_process)
    with _extend_sys_path([root, root / "src"] if is_in_process else []), redirect_stdout(sys.stderr):
        thread.start()
        thread.join(config.timeout if is_in_process else None)
    error = future.exception() if future.done() else TimeoutError()
    if error is not None:
        raise TokvcrError(_describe_error(error, config))
    return future.result()


async def _list_tools(config: ServerConfig, root: Path) -> Listing:
    import anyio
    from mcp import Client

    tools, cursors, cursor = [], set(), None
    async with _open_target(config, root) as target:
        with anyio.fail_after(config.timeout):
            async with Client(target, cache=None) as client:
                instructions = client.instructions
                while client.server_capabilities.tools is not None:
                    page = await client.list_tools(cursor=cursor)
                    tools += page.model_dump(mode="json", by_alias=True)["tools"]
                    if not (cursor := page.next_cursor):
                        break
                    if cursor in cursors:
                        raise TokvcrError(f"tools/list returned the cursor {cursor!r} twice.")
                    cursors.add(cursor)
    return parse_listing({"tools": tools, "instructions": instructions})


@asynccontextmanager
async def _open_target(config: ServerConfig, root: Path) -> AsyncIterator[Any]:
    if config.url:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async with httpx2.AsyncClient(headers=config.headers, timeout=config.timeout) as http_client:
            yield streamable_http_client(config.url, http_client=http_client)
    elif config.command:
        with _open_stdio_transport(config, root) as transport:
            yield transport
    else:
        yield _import_server(config.import_path)


def _import_server(import_path: str) -> Any:
    from mcp.server import MCPServer, Server

    server = pkgutil.resolve_name(import_path)
    if not isinstance(server, MCPServer | Server):
        raise TokvcrError(
            f"{import_path} is a {type(server).__name__}, not an MCPServer or Server of the mcp package. "
            "Name such an object, or configure a `command`."
        )
    return server


@contextmanager
def _open_stdio_transport(config: ServerConfig, root: Path) -> Iterator[Any]:
    from mcp.client.stdio import StdioServerParameters, stdio_client

    with tempfile.TemporaryDirectory() as directory:
        pid_path, stderr_path = Path(directory, "pid"), Path(directory, "stderr")
        argv = config.argv
        if sys.platform != "win32":
            # The client starts a process group and does not expose its id. It kills the group only if
            # the leader is still running, which would leak the children of a server that has exited.
            argv = ["/bin/sh", "-c", 'echo $$ >"$1"; shift; exec "$@"', "sh", str(pid_path), *argv]
        parameters = StdioServerParameters(command=argv[0], args=argv[1:], env=config.env, cwd=root)
        with stderr_path.open("w") as stderr:
            try:
                yield stdio_client(parameters, errlog=stderr)
            except Exception as error:
                lines = stderr_path.read_text(encoding="utf-8", errors="replace").strip().splitlines()
                tail = (
                    line.strip() for line in lines[-_STDERR_LINE_COUNT:] if len(line) <= _MAX_STDERR_LENGTH
                )
                if output := " | ".join(tail):
                    error.add_note(f"Its stderr ends with: {output}")
                raise
            finally:
                if sys.platform != "win32":
                    with suppress(OSError, ValueError):
                        os.killpg(int(pid_path.read_text()), signal.SIGKILL)


@contextmanager
def _extend_sys_path(directories: list[Path]) -> Iterator[None]:
    entries = [str(directory) for directory in directories]
    sys.path[:0] = entries
    try:
        yield
    finally:
        for entry in entries:
            with suppress(ValueError):
                sys.path.remove(entry)


def _describe_error(error: BaseException, config: ServerConfig) -> str:
    notes = getattr(error, "__notes__", [])
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        message = f"no tool listing within timeout={config.timeout:g} seconds. Fix it, or increase `timeout`."
    elif isinstance(error, TokvcrError):
        message = str(error)
    else:
        message = f"listing its tools failed ({type(error).__name__}: {error})."
    return " ".join([message, *notes])

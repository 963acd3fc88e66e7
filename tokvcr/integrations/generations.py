"""Reports each generation call once, at the highest layer that sees it. Lower layers only verify it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tokvcr.core.calls import CallHandler, ClientConfig
from tokvcr.core.registry import get_format
from tokvcr.core.request import CountRequest
from tokvcr.errors import RequestError
from tokvcr.integrations.verification import describe_modification
from tokvcr.manifests import LEGACY_COMPLETION_REASON
from tokvcr.patching.capture import current_generation

# The arguments of `CallHandler.report_untracked`.
UNREADABLE_REASON = "the request cannot be read"
MODIFIED_REASON = "a transport or hook modified the request"


class UntrackedError(RequestError):
    """Fails a `watch()` block with `message`. Under tracking alone, only `reason` is reported."""

    def __init__(self, message: str, reason: str = UNREADABLE_REASON) -> None:
        super().__init__(message)
        self.reason = reason


class Generation:
    """One call of the application. Enter it while the call is sent, including its retries.

    Inside `watch()`, requests are reported before they are sent, and errors propagate. Under tracking alone,
    they are reported on exit, once they are known to have been sent unmodified, and no error propagates.
    """

    def __init__(self, handler: CallHandler) -> None:
        self._handler, self._has_watchers = handler, handler.has_watchers
        self._pending: list[tuple[CountRequest, ClientConfig, int | None]] = []
        self._untracked_reason: str | None = None
        self.is_active = False
        # True if an earlier `Generation` reported this call.
        self.is_retry = False
        # The body that the lowest layer saw last, and a function that compares it with the reported one.
        self.sent_content: bytes | None = None
        self.list_differences: Callable[[bytes], list[str]] | None = None

    @contextmanager
    def handle_errors(self) -> Iterator[None]:
        """Wrap all code that reads or reports the call's requests."""
        try:
            yield
        except Exception as error:
            if self._has_watchers:
                with self._handler.record_errors():
                    raise
            self.mark_untracked(error.reason if isinstance(error, UntrackedError) else UNREADABLE_REASON)

    def add_request(self, request: CountRequest, config: ClientConfig, max_tokens: int | None) -> None:
        self._pending.append((request, config, max_tokens))
        if self._has_watchers:
            self._report_requests()

    def mark_untracked(self, reason: str) -> None:
        self._untracked_reason, self.list_differences = reason, None
        self._pending.clear()

    def finish(self) -> None:
        with self.handle_errors():
            self._report_requests()
        if self._untracked_reason and not self.is_retry:
            self._handler.report_untracked(self._untracked_reason)

    def __enter__(self) -> Generation:
        self.is_active, self._outer = True, current_generation.get()
        current_generation.set(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> None:
        self.is_active = False
        # The garbage collector may close a suspended coroutine in another context.
        if current_generation.get() is self:
            current_generation.set(self._outer)
        if error_type is GeneratorExit:
            return
        # A verification error must not replace the call's own error.
        if error_type is None or not self._has_watchers:
            with self.handle_errors():
                self._verify_content()
        self.finish()

    def _report_requests(self) -> None:
        pending, self._pending = self._pending, []
        if not self.is_retry:
            for arguments in pending:
                self._handler.report_generation(*arguments)

    def _verify_content(self) -> None:
        if self.sent_content is None or self.list_differences is None:
            return
        try:
            differences = self.list_differences(self.sent_content)
        except RequestError:
            differences = ["the body is no longer a JSON object"]
        if differences:
            modification = describe_modification("tokens.watch() counted it", differences)
            raise UntrackedError(f"The {modification}", MODIFIED_REASON)


def check_messages(request: CountRequest) -> None:
    """Raise `UntrackedError` if `request` has no messages."""
    if not get_format(request.api).has_prompt(request.body):
        raise UntrackedError(
            f"tokens.watch() cannot count this request to {request.model!r}: it has no messages.",
            LEGACY_COMPLETION_REASON if "prompt" in request.body else UNREADABLE_REASON,
        )

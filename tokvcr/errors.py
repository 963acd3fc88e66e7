"""The errors that tokvcr raises. Each message gives the cause and the remedy."""

from collections.abc import Iterator


class _RedactedError(BaseException):
    """Redacts its message when it is formatted, so an error that is only caught costs nothing."""

    def __str__(self) -> str:
        from tokvcr.redaction.secrets import redact_output

        return redact_output(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class TokvcrError(_RedactedError, Exception):
    """Shown without a traceback: the cause is in the user's input or configuration."""


class SettingsError(TokvcrError):
    """`[tool.tokvcr]`, `FORCE_VCR` or an option has an invalid value."""


class StoreError(TokvcrError):
    """A fixture or a baseline cannot be read or written."""


class NewerFormatError(StoreError):
    """A newer version of tokvcr wrote the file, so this version must not overwrite it."""


class RequestError(TokvcrError, ValueError):
    """A request cannot be counted or estimated as it is written."""


class UncountableError(RequestError):
    """The request has a feature that the count endpoint does not support."""


class RequestRefused(RequestError):
    """The service's recorded error response to a request that tokvcr sent."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class UncountableRefused(UncountableError, RequestRefused):
    """The count endpoint rejected a request with a feature that its documentation lists as unsupported."""


class RecordingError(TokvcrError):
    """The service returned no response that can be stored."""


class UnsupportedSdkError(TokvcrError):
    """An SDK has changed so that its counts can no longer be intercepted."""


class FixtureMiss(BaseException):
    """No fixture matches the request. Not an `Exception`, so that an application does not catch it."""


class WorkerMiss(FixtureMiss, Exception):
    """A miss in a thread or child process, where a pool hangs on an error that is not an `Exception`."""


class UncountableMiss(UncountableError, FixtureMiss):
    """No fixture exists for a request that the count endpoint is not expected to accept."""


def walk_exceptions(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, its causes and contexts, and the members of exception groups."""
    pending, visited_ids = [error], set()
    while pending:
        if (error := pending.pop()) is not None and id(error) not in visited_ids:
            visited_ids.add(id(error))
            yield error
            pending += (error.__cause__, error.__context__)
            if isinstance(error, BaseExceptionGroup):
                pending += error.exceptions

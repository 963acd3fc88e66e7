"""Messages for a miss or a recording error: the likely cause, and the command that fixes it."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tokvcr.config.settings import normalize_arn
from tokvcr.core.calls import ClientConfig
from tokvcr.core.registry import get_backend, get_provider
from tokvcr.core.request import ApiError, CountRequest
from tokvcr.engine.context import Scope
from tokvcr.engine.session import Session
from tokvcr.errors import RecordingError
from tokvcr.integrations.cassette_files import has_count_calls
from tokvcr.redaction.secrets import collect_secret_values, redact_error

_BLOCKED_NETWORK_PATTERN = re.compile(r"Network is disabled|tried to use socket|blocked", re.I)
_MISSING_CREDENTIALS_PATTERN = re.compile(
    r"credentials|authentication method|region|project_id|api.key", re.I
)
_MAX_CAUSES = 8


def format_rerun_command(session: Session, test: str, *options: str, recording: bool = False) -> str:
    if not session.is_pytest:
        return "run again with FORCE_VCR=1"
    if "⟦redacted" in test:
        # pytest cannot select a redacted id, so select every case of the test function.
        test = test.partition("[")[0]
    words = ["pytest", *options, shlex.quote(session.get_test_argument(test)) if test else ""]
    return " ".join(filter(None, ["FORCE_VCR=1" if recording else "", *words]))


class Diagnostics(NamedTuple):
    session: Session
    scope: Scope
    config: ClientConfig

    def collect_secrets(self, request: CountRequest) -> set[str]:
        provider = get_provider(request.backend)
        return (
            provider.collect_secrets(self.config)
            | provider.collect_secrets(ClientConfig(headers=dict(request.headers)))
            | collect_secret_values(self.session.environment.variables)
        )

    def describe_miss(self, explanation: str) -> str:
        session, scope, config = self
        lines = [explanation, f"To record it: {format_rerun_command(session, scope.test, recording=True)}"]
        for cassette in filter(has_count_calls, scope.cassettes):
            path = shlex.quote(cassette.removeprefix(f"{Path.cwd()}{os.sep}"))
            command = f"tokvcr import {path}{' --errors' if scope.errors else ''}"
            lines.append(f"Or import the counts from the test's cassette: {command}")
        if session.supports_markers and (config.client is not None or config.url):
            lines.append(
                "If the test mocks this call (respx and the like): @pytest.mark.tokvcr(enabled=False)"
            )
        return session.append_call_site("\n".join(lines))

    def describe_failure(
        self, request: CountRequest, error: BaseException, api_error: ApiError | None
    ) -> str:
        causes = [f"{type(cause).__name__}: {cause}" for cause in _iter_causes(error)]
        is_own_error = isinstance(error, RecordingError)
        reason = str(error) if is_own_error else "; ".join(dict.fromkeys((causes[0], causes[-1])))
        reason = redact_error(reason, self.collect_secrets(request)).rstrip(".")
        credentials, remedy = get_backend(request.backend).credentials_hint, ""
        if api_error and api_error.status in (401, 403):
            remedy = self._describe_rejected_credentials(request.backend, credentials)
        elif api_error and not api_error.is_deterministic:
            remedy = (
                f"HTTP {api_error.status} is a transient or account error, so it was not stored. "
                "Run again to record the missing fixtures."
            )
        elif api_error:
            remedy = self._get_errors_marker_hint()
        elif _BLOCKED_NETWORK_PATTERN.search(" ".join(causes)):
            remedy = "A network blocker stopped the call. Record without --block-network or --disable-socket."
        elif not is_own_error and _MISSING_CREDENTIALS_PATTERN.search(causes[0]):
            remedy = f"Recording on {request.backend} needs {credentials}."
        elif "Connect" in " ".join(causes):
            remedy = "Recording needs the network. Check the base URL, and that no network blocker is on."
        headline = (
            f"Could not record a count for {normalize_arn(request.model)} on {request.backend}: {reason}."
        )
        return self.session.append_call_site(f"{headline}\n{remedy}".rstrip())

    def describe_stored_error(self, message: str, key: str) -> str:
        sentences = (
            f"That error is recorded in {os.path.basename(self.session.recorder.store.get_path(key))}.",
            self._get_errors_marker_hint(),
            "If it is out of date, delete the file and record again.",
        )
        return self.session.append_call_site(f"{message}\n{' '.join(filter(None, sentences))}")

    def _get_errors_marker_hint(self) -> str:
        hint = "If the test expects this error, mark it @pytest.mark.tokvcr(errors=True)."
        return hint if self.session.supports_markers else ""

    def _describe_rejected_credentials(self, backend: str, credentials: str) -> str:
        # Without a client or a URL, tokvcr sent the request with the initial variables.
        uses_current_variables = self.config.client is not None or self.config.url
        if uses_current_variables and (changed := self.session.environment.list_changed_variables()):
            return (
                f"{', '.join(changed)} changed after the run began. "
                "If a fixture (autouse?) sets a dummy key, make it leave the real one when FORCE_VCR is set."
            )
        return (
            "The credentials were rejected. Is the client given a dummy key, in code or by an autouse "
            f"fixture? Recording on {backend} needs a real {credentials}."
        )


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = None if isinstance(error, RecordingError) else error.__cause__ or error.__context__

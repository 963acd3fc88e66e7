"""Verifies that the request which reaches the network layer is the request that was keyed.

User code below a patch point can still modify a request. Recording captures what is sent. Replay sends
nothing, so it runs such code in a dry run that stops above the socket.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from tokvcr.core import registry
from tokvcr.core.calls import Call, await_if_needed
from tokvcr.core.request import CountRequest, CountResponse
from tokvcr.errors import RecordingError
from tokvcr.patching.capture import Capture, DryRunStop, WireRequest, bypass_interception


async def send_call(call: Call, request: CountRequest) -> tuple[Any, CountResponse | None]:
    """Return what `call.send` returned or raised, and its parsed form. `request` is the keyed request."""
    capture = Capture()
    try:
        with bypass_interception(), capture if call.needs_verification else nullcontext():
            outcome = await await_if_needed(call.send())
    except Exception as error:
        outcome = error
    response = call.parse_response(outcome)
    if response is not None and call.needs_verification:
        verify_sent_request(request, list(map(call.normalize_capture, capture.requests)))
    return outcome, response


async def verify_replay(call: Call, request: CountRequest) -> None:
    """Run the client's request hooks, and raise `RecordingError` if they modify `request`."""
    # A hook that needs credentials or the network fails here. That must not prevent a replay.
    with bypass_interception(), Capture(is_dry_run=True) as capture, suppress(DryRunStop, Exception):
        await await_if_needed(call.send_dry_run(request))
    captured = list(map(call.normalize_capture, capture.requests))
    if differences := registry.get_backend(request.backend).list_differences(request, captured):
        modification = describe_modification("tokvcr computed its key", differences)
        raise RecordingError(f"The recorded count cannot be replayed: the {modification}")


def verify_sent_request(request: CountRequest, captured: Sequence[WireRequest]) -> None:
    """Raise `RecordingError` unless the count in `captured` equals `request`."""
    differences = registry.get_backend(request.backend).list_differences(request, captured)
    if differences is None:
        raise RecordingError(
            "the request was sent from another thread or through an unsupported HTTP library, so it cannot "
            "be compared with its key. Record with the client's default transport."
        )
    if differences:
        raise RecordingError(f"the {describe_modification('tokvcr computed its key', differences)}")


def describe_modification(event: str, differences: list[str]) -> str:
    return (
        f"request was modified after {event} ({', '.join(differences)}). The cause is a custom transport or "
        "adapter, an event hook, an auth handler, a botocore event handler, a gRPC interceptor or a client "
        "subclass. Make the change before the call, or in anthropic Middleware, or mark the test "
        "@pytest.mark.tokvcr(enabled=False)."
    )

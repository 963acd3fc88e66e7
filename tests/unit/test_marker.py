"""Resolution and validation of the marker's arguments."""

import pytest

from tokvcr.plugin.marker import Marker, resolve_marker


def test_closest_marker_wins_for_each_argument(request):
    request.node.add_marker(pytest.mark.tokvcr(errors=True, within=None))
    request.node.add_marker(pytest.mark.tokvcr(errors=False, within=5, inexact=True))
    assert resolve_marker(request.node) == Marker(errors=True, inexact=True)


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        (pytest.mark.tokvcr(True), "got True, but takes only keywords"),
        (pytest.mark.tokvcr(witin=5), "Did you mean 'within'"),
        (pytest.mark.tokvcr(baseline="yes"), "baseline must be True or False, not 'yes'"),
        (pytest.mark.tokvcr(within="lots"), "lots"),
    ],
)
def test_invalid_argument_fails_the_test(request, mark, message):
    request.node.add_marker(mark)
    with pytest.raises(pytest.fail.Exception, match=message):
        resolve_marker(request.node)

import gc

import pytest

from tokvcr.core.garbage_collection import pause_garbage_collection


def test_state_is_restored_after_an_exception_and_after_a_nested_pause():
    with pause_garbage_collection():
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()
    with pytest.raises(KeyError), pause_garbage_collection():
        raise KeyError
    assert gc.isenabled()

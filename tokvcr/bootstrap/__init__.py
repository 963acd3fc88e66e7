"""Builds the object graph in three stages: at process start (here), `sessions`, and `services`."""

import os

from tokvcr import state
from tokvcr.patching.import_hooks import install_import_hooks


def join_run(description: str) -> None:
    """Make this process a child of the run whose `TOKVCR_RUN` value is `description`."""

    def create_session() -> object:
        from tokvcr.bootstrap.sessions import create_child_session

        return create_child_session(description)

    state.set_child_session_factory(create_session)
    os.environ[state.RUN_VARIABLE] = description
    install_import_hooks()


state.join_run = join_run

"""Creates the sessions of a pytest run that uses tokvcr, and registers the hooks that only they need."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from tokvcr.bootstrap.sessions import create_session
from tokvcr.config.discovery import ProjectFinder
from tokvcr.config.settings import Settings, is_recording_requested
from tokvcr.engine.context import Role, RunOptions
from tokvcr.engine.environment import InitialEnvironment
from tokvcr.engine.ipc import EventQueue
from tokvcr.engine.session import Runner, Session
from tokvcr.errors import SettingsError
from tokvcr.plugin.options import Options, read_options
from tokvcr.plugin.projects import Projects, as_usage_error
from tokvcr.plugin.runtest import RuntestHooks
from tokvcr.plugin.session_finish import SessionFinisher
from tokvcr.plugin.shared_fixtures import SharedFixture
from tokvcr.plugin.tracebacks import redact_traceback


class Run:
    redact_traceback = staticmethod(redact_traceback)

    def __init__(
        self, config: pytest.Config, finder: ProjectFinder, environ: Mapping[str, str], queue_path: str
    ) -> None:
        """`environ` is the environment at start-up, and `queue_path` is for the rootdir's project."""
        self._config = config
        # Before conftests load, only some options have been parsed.
        self._arguments: object = config.known_args_namespace
        self._options: Options | None = None
        self._environment = InitialEnvironment(environ)
        self._queue_paths = iter((queue_path,))
        with as_usage_error():
            self._is_recording = is_recording_requested(environ)
        self.projects = Projects(config, finder, self._create_session)
        self.tests = RuntestHooks(config, self.projects)
        self.finisher = SessionFinisher(config, self.projects)

    @property
    def session(self) -> Session:
        return self.projects.current.session

    def create_shared_fixture(self, *arguments: Any) -> SharedFixture:
        return SharedFixture(self.projects, *arguments)

    def register(self) -> None:
        config = self._config
        with as_usage_error():
            self._arguments = config.option
            self._options = read_options(config.option, config.invocation_params.dir)
            for session in self.projects.sessions:
                session.set_options(self._build_run_options())
                self._guard_store(session)
        self.finisher.set_options(self._options)
        self.tests.register()
        config.pluginmanager.register(self.finisher, "tokvcr-session-finish")

    def _create_session(self, settings: Settings, runner: Runner) -> Session:
        session = create_session(
            settings,
            self._build_run_options(),
            environment=self._environment,
            event_queue=EventQueue(next(self._queue_paths, None)),
            runner=runner,
        )
        self._guard_store(session)
        return session

    def _build_run_options(self) -> RunOptions:
        arguments = vars(self._arguments)
        refresh, basetemp = arguments.get("tokvcr_refresh", False), arguments.get("basetemp")
        if refresh and not self._is_recording:
            raise SettingsError("--tokvcr-refresh sends every request again, so it needs FORCE_VCR=1.")
        return RunOptions(
            Role.PYTEST,
            is_recording=self._is_recording,
            refresh=refresh,
            accept=arguments.get("tokvcr_accept", False),
            track=arguments.get("tokvcr_track", False),
            retains_counts=bool(arguments.get("tokvcr_upgrade")),
            basetemp=basetemp and os.path.abspath(basetemp),
            invocation_directory=Path(os.path.realpath(self._config.invocation_params.dir)),
        )

    def _guard_store(self, session: Session) -> None:
        if self._options and (self._is_recording or self._options.prune):
            from tokvcr.plugin.finalizer import guard_store

            guard_store(self._config, session, prune=self._options.prune)

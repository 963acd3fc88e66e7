"""The whole-process time of `tokvcr init`, `context` and `history`."""

import json
from collections.abc import Iterator
from random import Random

import yaml

from benchmarks import prompts
from benchmarks.clients import MODEL
from benchmarks.sandbox import Sandbox
from benchmarks.scale import project_files
from benchmarks.scale.experiment import Experiment, Measure, Row, check_equal

CALLS_PER_CASSETTE = 3
HISTORY_BASELINE_COUNT = 200
BASELINES_PER_COMMIT = 3


def measure_init(experiment: Experiment) -> Iterator[Row]:
    title = f"{{}} YAML cassettes of {CALLS_PER_CASSETTE} calls"
    return experiment.require_command("init").measure_growth(title, 400, _set_up_init)


def measure_context(experiment: Experiment) -> Iterator[Row]:
    title = "{0} skills and {0} rules of 3 kB"
    return experiment.require_command("context").measure_growth(title, 200, _set_up_context)


def measure_history(experiment: Experiment) -> Iterator[Row]:
    title = f"{{}} commits to {HISTORY_BASELINE_COUNT} baselines"
    return experiment.require_command("history").measure_growth(title, 400, _set_up_history)


def _set_up_init(sandbox: Sandbox, cassette_count: int) -> Measure:
    usage = {"input_tokens": 1_000, "output_tokens": 1}
    reply = {"type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    for seed in range(cassette_count):
        requests = (prompts.build_tool_loop(seed, turn + 1) for turn in range(CALLS_PER_CASSETTE))
        cassette = project_files.build_cassette(
            project_files.GENERATION_URL, ((request, reply) for request in requests)
        )
        sandbox.write(f"tests/cassettes/test_{seed}.yaml", yaml.dump(cassette, Dumper=yaml.CDumper))
    settings = (sandbox.path / "pyproject.toml").read_text()

    def measure() -> dict[str, float]:
        sandbox.delete_store()
        sandbox.write("pyproject.toml", settings)
        seconds = sandbox.run_tokvcr("init").cpu_seconds
        check_equal(
            "The number of fixtures", len(sandbox.list_fixture_files()), cassette_count * CALLS_PER_CASSETTE
        )
        return {"`tokvcr init`": seconds}

    return measure


def _set_up_context(sandbox: Sandbox, skill_count: int) -> Measure:
    project_files.create_repository(sandbox)
    sandbox.write("CLAUDE.md", prompts.build_prose(0, 8_000))
    for index in range(skill_count):
        description, body, rule = (
            prompts.build_prose(3 * index + offset, size)
            for offset, size in enumerate((200, 3_000, 3_000), 1)
        )
        front_matter = yaml.dump({"name": f"skill-{index}", "description": description})
        sandbox.write(f".claude/skills/skill-{index}/SKILL.md", f"---\n{front_matter}---\n{body}")
        sandbox.write(f".claude/rules/rule-{index}.md", rule)

    def measure() -> dict[str, float]:
        process = sandbox.run_tokvcr("context", "--json")
        check_equal("The number of items", len(json.loads(process.output)["items"]), 3 * skill_count + 1)
        return {"`tokvcr context`": process.cpu_seconds}

    return measure


def _set_up_history(sandbox: Sandbox, commit_count: int) -> Measure:
    project_files.create_store(sandbox, HISTORY_BASELINE_COUNT * project_files.FIXTURES_PER_BASELINE)
    project_files.create_repository(sandbox)
    files = sandbox.list_baseline_files()
    generator = Random(0)
    for index in range(commit_count):
        changed_files = generator.sample(files, BASELINES_PER_COMMIT) if index else files
        project_files.commit_baselines(sandbox, changed_files, project_files.FIRST_COUNT + index)

    def measure() -> dict[str, float]:
        process = sandbox.run_tokvcr("history", "--json")
        check_equal("The number of commits", len(json.loads(process.output)["commits"]), commit_count)
        return {"`tokvcr history`": process.cpu_seconds}

    return measure

"""A rename never hides growth, an unchanged request may move, and accepting resolves an orphan."""

from tests.e2e.helpers import TWO_WORKERS, parse_summary, read_baseline_tokens, seed_sizes

CONFLICT = "which is no longer checked: 100 -> 150"
HEADER = "import pytest, unittest\nfrom app import count_sized\n"


def format_check(size, name=""):
    return f"count_sized({size}).assert_baseline({name and repr(name)})"


def format_function(name, size, baseline=""):
    return f"def {name}(): {format_check(size, baseline)}\n"


def format_method(owner, name, size):
    return f"class {owner}:\n    def {name}(self): {format_check(size)}\n    def test_other(self): pass\n"


def format_parametrized_test(value, size):
    return f"@pytest.mark.parametrize('x', ['{value}'])\ndef test_a(x): {format_check(size)}\n"


# For each file: the code before, the code after for a size, and the new test's id.
RENAMES = {
    "function": (format_function("test_a", 100), lambda size: format_function("test_b", size), "test_b"),
    "class": (
        format_method("TestA", "test_c", 100),
        lambda size: format_method("TestB", "test_c", size),
        "TestB::test_c",
    ),
    "method": (
        format_method("TestA", "test_d", 100),
        lambda size: format_method("TestA", "test_e", size),
        "TestA::test_e",
    ),
    "parameter": (
        format_parametrized_test("old", 100),
        lambda size: format_parametrized_test("new", size),
        "test_a[new]",
    ),
    "name": (
        format_function("test_f", 100, "old"),
        lambda size: format_function("test_f", size, "new"),
        "test_f",
    ),
    "other_class": (
        format_method("TestA", "test_g", 100),
        lambda size: (
            "class TestA:\n    def test_other(self): pass\n" + format_method("TestB", "test_g", size)
        ),
        "TestB::test_g",
    ),
    "shared_prompt": (
        format_function("test_h", 100) + format_function("test_twin", 100),
        lambda size: format_function("test_i", size) + format_function("test_twin", 100),
        "test_i",
    ),
    "marker": (
        "@pytest.mark.tokvcr(baseline=True)\ndef test_j(): count_sized(100)\n",
        lambda size: f"@pytest.mark.tokvcr(baseline=True)\ndef test_k(): count_sized({size})\n",
        "test_k",
    ),
}


def apply_renames(project, size):
    """Return the new tests' ids."""
    seed_sizes(project, 100, size)
    for file, (before, _, _) in RENAMES.items():
        project.write(f"test_{file}.py", HEADER + before)
    project.write("test_old_file.py", HEADER + format_function("test_l", 100))
    project.write("test_left.py", HEADER + format_function("test_m", 100))
    assert project.record().ret == 0

    for file, (_, after, _) in RENAMES.items():
        project.write(f"test_{file}.py", HEADER + after(size))
    (project.path / "test_old_file.py").unlink()
    project.write("test_left.py", HEADER)
    project.write(
        "test_new_file.py", HEADER + format_function("test_l", size) + format_function("test_m", size)
    )
    moved = ["test_new_file.py::test_l", "test_new_file.py::test_m"]
    return [f"test_{file}.py::{test}" for file, (_, _, test) in RENAMES.items()] + moved


def get_summary_text(result):
    return "\n".join(parse_summary(result))


def test_rename_with_growth_needs_accept_under_any_selection(project):
    ids = apply_renames(project, 150)
    before = project.read_baselines()
    for arguments in (
        ["-k", "not twin and not test_other or TestB and test_g"],
        [*ids, *TWO_WORKERS],
    ):
        result = project.record(*arguments)
        assert result.ret == 1
        # The marker has two baselines.
        assert get_summary_text(result).count(CONFLICT) == len(ids) + 1
        assert project.read_baselines() == before
    assert project.replay("--tokvcr-accept", *ids).ret == 0
    assert project.replay().ret == 0


def test_unchanged_request_moves_without_recording_and_recording_resolves_its_source(project):
    apply_renames(project, 100)
    before = project.read_files()
    assert project.replay().ret == 0
    assert project.read_files() == before

    assert project.record(*TWO_WORKERS).ret == 0
    seed_sizes(project, 300)
    project.write("test_later.py", HEADER + format_function("test_later", 300))
    assert project.record().ret == 0


def test_move_and_rename_with_growth_needs_accept(project):
    seed_sizes(project, 100, 150)
    project.write("test_old.py", HEADER + format_function("test_a", 100) + "def test_plain(): pass\n")
    project.record()
    project.edit("test_old.py", format_function("test_a", 100), "")
    project.write("sub/test_new.py", HEADER + format_function("test_b", 150))
    for arguments in ([], ["sub/test_new.py::test_b"]):
        result = project.record(*arguments)
        assert (result.ret, CONFLICT in get_summary_text(result)) == (1, True)
    assert read_baseline_tokens(project) == {"test_a": 100}

    assert project.replay("--tokvcr-accept").ret == 0
    project.write("test_later.py", HEADER + format_function("test_later", 150))
    assert project.record().ret == 0


def test_reordered_parameters_move_unless_one_changed(project):
    def write_cases(*sizes):
        decorator = f"@pytest.mark.parametrize('case', {[[size] for size in sizes]})"
        project.write("test_it.py", f"{HEADER}{decorator}\ndef test_it(case): {format_check('case[0]')}")

    seed_sizes(project, 99, 22, 50)
    write_cases(99, 22)
    project.record()
    write_cases(50)
    result = project.record()
    assert result.ret == 1
    assert "test_it[case1], which is no longer checked: 22 -> 50" in get_summary_text(result)
    write_cases(22, 99)
    assert project.record().ret == 0
    assert read_baseline_tokens(project) == {"test_it[case0]": 22, "test_it[case1]": 99}


def test_deselected_inherited_and_generated_tests_are_not_orphans(project):
    seed_sizes(project, 100, 150)
    project.write("base.py", HEADER + format_method("Base", "test_base", 100))
    generator = f"globals()['test_' + 'x'] = lambda: {format_check(100)} and None\n"
    source = f"{HEADER}from base import Base\nclass TestChild(Base): pass\n{generator}"
    project.write("test_it.py", source)
    project.record()
    assert len(read_baseline_tokens(project)) == 2
    project.write("test_it.py", source + format_function("test_b", 150))
    assert project.record("test_it.py::test_b").ret == 0


def test_orphan_of_an_existing_test_is_detected(project):
    sources = {
        "test_failing.py": f"def test_a(): {format_check(150, 'new')}; assert False",
        "test_teardown.py": f"def test_a(request): request.addfinalizer(lambda: {format_check(150, 'new')})",
        "test_moved.py": format_function("test_b", 150) + "def test_a(): pass",
    }
    seed_sizes(project, 100, 150)
    for file in sources:
        project.write(file, HEADER + format_function("test_a", 100))
    project.record()
    before = project.read_baselines()
    for file, source in sources.items():
        project.write(file, HEADER + source)
    result = project.record()
    assert (result.ret, project.read_baselines()) == (1, before)
    assert all(f"may be {file}::test_a, {CONFLICT}" in get_summary_text(result) for file in sources)


def test_accepting_one_new_test_does_not_clear_another(project):
    seed_sizes(project, 100, 150, 300)
    project.write("test_it.py", HEADER + format_function("test_a", 100))
    project.record()
    project.write(
        "test_it.py", HEADER + format_function("test_b", 150) + format_function("test_unrelated", 300)
    )
    project.write("test_other.py", HEADER + format_function("test_c", 150))

    assert project.replay("--tokvcr-accept", "test_it.py::test_unrelated").ret == 0
    assert get_summary_text(project.record()).count(CONFLICT) == 2

from tests.support.builders import MODEL


def test_store_uses_the_real_disk_under_pyfakefs(project):
    project.preloads_tokvcr = False
    project.plugins.append("fakefs")
    project.write(
        "test_it.py",
        f"""
        def test_first(tokens, fs):
            tokens.count(model={MODEL!r}, system="Be brief.", messages=[{{"role": "user", "content": "Hi"}}])

        def test_checks(fs, tokens):
            count = tokens.count(model={MODEL!r}, messages=[{{"role": "user", "content": "Hello"}}])
            count.assert_fits().assert_baseline()
        """,
    )
    project.record().assert_outcomes(passed=2)
    assert (len(project.read_fixtures()), len(project.read_baselines())) == (2, 1)
    project.replay().assert_outcomes(passed=2)

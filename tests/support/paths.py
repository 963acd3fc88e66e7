from pathlib import Path

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "tests" / "corpus"
# Real requests with their counts, from public test suites. Tests that need them skip if they are absent.
RECORDINGS = ROOT.parent / "shared" / "recordings"

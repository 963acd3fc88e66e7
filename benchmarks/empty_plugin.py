"""The floor's plugin. pytest scans all entry points for each `-p`, so all runs must pass the same number."""

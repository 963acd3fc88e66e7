"""Renders a `Report` as terminal text, Markdown, JSON or HTML."""

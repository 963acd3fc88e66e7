"""Loads what an agent sends before the first user message: instruction files, skills and MCP tools."""

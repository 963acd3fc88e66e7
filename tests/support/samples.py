"""Models and request fragments for the tests of checks."""

from tests.support.builders import build_user_message

OLD_MODEL, NEW_MODEL, HAIKU = "claude-sonnet-4-6", "claude-sonnet-5-6", "claude-haiku-4-5"
BACKENDS = ("direct", "bedrock", "vertex", "foundry")
HELLO = [build_user_message("Hello there")]
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
THINKING_BLOCK = {"type": "thinking", "thinking": "The user wants the weather.", "signature": "c2lnbmVk"}
URL_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/cat.png"}}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}

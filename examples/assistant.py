"""A support assistant for a bicycle shop. It knows nothing of tokvcr."""

import json
from pathlib import Path

import shop

MODEL = "claude-sonnet-4-6"
HANDBOOK = Path(__file__).with_name("handbook.md").read_text(encoding="utf-8")


def build_request(messages, handbook=HANDBOOK):
    # The breakpoint caches the tools too, as they come before the system prompt.
    system = [{"type": "text", "text": handbook, "cache_control": {"type": "ephemeral"}}]
    return {"model": MODEL, "system": system, "tools": shop.TOOLS, "messages": messages}


class Assistant:
    def __init__(self, client, handbook=HANDBOOK, token_limit=4000):
        self.client = client
        self.handbook = handbook
        self.token_limit = token_limit
        self.history = []

    def ask(self, question):
        self.history.append({"role": "user", "content": question})
        self.trim()
        while True:
            reply = self.client.messages.create(**self._request(), max_tokens=1024)
            self.history.append({"role": "assistant", "content": reply.content})
            if reply.stop_reason != "tool_use":
                return "".join(block.text for block in reply.content if block.type == "text")
            results = [_run_tool(block) for block in reply.content if block.type == "tool_use"]
            self.history.append({"role": "user", "content": results})

    def trim(self):
        """Forgets the oldest exchanges until the request fits. The newest question always stays."""
        while self.client.messages.count_tokens(**self._request()).input_tokens > self.token_limit:
            # Cut only at a question, so that no tool result loses its call.
            later = [index for index, message in enumerate(self.history) if index and _is_question(message)]
            if not later:
                return
            del self.history[: later[0]]

    def _request(self):
        return build_request(self.history, self.handbook)


def _is_question(message):
    return message["role"] == "user" and isinstance(message["content"], str)


def _run_tool(call):
    result = shop.HANDLERS[call.name](**call.input)
    return {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(result)}

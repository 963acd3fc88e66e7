"""Builders for Messages API requests. Imports neither tokvcr nor an SDK."""

MODEL = "claude-sonnet-4-6"
BEDROCK_MODEL = f"anthropic.{MODEL}"
# Tokens that the fake server adds to the words of a single-message request to `MODEL`.
MESSAGE_OVERHEAD = 7


def build_request(content="Hello", **fields):
    """Return the keyword arguments of a count of one user message. `fields` may override `model`."""
    return {"model": MODEL, **build_body(content, **fields)}


def build_body(content="Hello", **fields):
    """Return a request body with one user message and no model."""
    return {"messages": [{"role": "user", "content": content}], **fields}


def build_user_message(*content):
    return _build_message("user", content)


def build_assistant_message(*content):
    return _build_message("assistant", content)


def build_text_block(text, **fields):
    return {"type": "text", "text": text, **fields}


def build_tool(name, description="Looks it up.", **fields):
    return {"name": name, "description": description, "input_schema": {"type": "object"}, **fields}


def build_tool_use(call_id, name="weather", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def build_tool_result(call_id, content="Sunny.", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def repeat_word(word_count, word="word"):
    """Return text that the fake server counts as `word_count` tokens on `MODEL`."""
    return " ".join([word] * word_count)


def _build_message(role, content):
    is_text = len(content) == 1 and isinstance(content[0], str)
    return {"role": role, "content": content[0] if is_text else list(content)}

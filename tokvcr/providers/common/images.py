"""Reads the dimensions of an inline image."""

import base64
import io
import re

# imagesize also reads formats that the services reject.
_SIGNATURE_PATTERN = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP", re.DOTALL)


def parse_image_size(data: str) -> tuple[int, int] | None:
    """Return `None` unless `data` is the base64, standard or URL-safe, of a PNG, JPEG, GIF or WebP image."""
    import imagesize  # type: ignore[import-untyped]

    try:
        content = base64.b64decode(data.replace("-", "+").replace("_", "/"))
    except ValueError:
        return None
    # imagesize returns -1 for a truncated or corrupt header.
    width, height = imagesize.get(io.BytesIO(content)) if _SIGNATURE_PATTERN.match(content) else (0, 0)
    return (width, height) if min(width, height) > 0 else None

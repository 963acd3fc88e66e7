"""Reads the size and the text of each page of an inline PDF, with pypdf if it is installed."""

import base64
import io
import logging
from functools import lru_cache
from typing import Any, NamedTuple

from tokvcr.filesystem import use_real_filesystem

# The service's limits for one request.
_MAX_FILE_BYTES = 32 * 1024 * 1024
_MAX_PAGES = 600
# pypdf parses about 1 MB of content per second, so a long PDF is sampled.
_MAX_SAMPLED_PAGES = 30
_MAX_CONTENT_BYTES = 5 * 1024 * 1024


class Page(NamedTuple):
    width: float
    height: float
    text: str


class UnreadablePdfError(Exception):
    """The message is a noun phrase that describes the PDF."""


@lru_cache(maxsize=4)
@use_real_filesystem()
def read_pages(data: str) -> tuple[Page, ...]:
    """`data` is base64. A page that is not sampled is represented by a nearby one."""
    try:
        import pypdf
    except ImportError:
        raise UnreadablePdfError("a PDF, which needs `pip install 'tokvcr[estimate]'`") from None
    if (byte_count := len(data) * 3 // 4) > _MAX_FILE_BYTES:
        raise UnreadablePdfError(f"a PDF of {byte_count:,} bytes, over the limit of {_MAX_FILE_BYTES:,}")
    # pypdf logs a warning for each defect that it tolerates.
    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        return _sample_pages(pypdf.PdfReader(io.BytesIO(base64.b64decode(data))))
    except UnreadablePdfError:
        raise
    except Exception as error:  # pypdf raises built-in exceptions too for a malformed file.
        raise UnreadablePdfError(f"a PDF that cannot be read ({type(error).__name__}: {error})") from None
    finally:
        if level != logging.CRITICAL:
            logger.setLevel(level)


def _sample_pages(reader: Any) -> tuple[Page, ...]:
    if reader.is_encrypted:
        raise UnreadablePdfError("an encrypted PDF")
    page_count = len(reader.pages)
    if not 0 < page_count <= _MAX_PAGES:
        raise UnreadablePdfError(f"a PDF of {page_count:,} pages, not 1 to {_MAX_PAGES}")
    sample_count = min(page_count, _MAX_SAMPLED_PAGES)
    sample = [
        reader.pages[(2 * index + 1) * page_count // (2 * sample_count)] for index in range(sample_count)
    ]
    content_bytes = 0
    for page in sample:
        content_bytes += _measure_content(page)
        if content_bytes > _MAX_CONTENT_BYTES:
            raise UnreadablePdfError(f"a PDF with over {_MAX_CONTENT_BYTES:,} bytes of drawing instructions")
    pages = [
        Page(abs(page.mediabox.width), abs(page.mediabox.height), page.extract_text()) for page in sample
    ]
    if not all(page.width and page.height for page in pages):
        raise UnreadablePdfError("a PDF with a page of zero width or height")
    return tuple(pages[index * sample_count // page_count] for index in range(page_count))


def _measure_content(page: Any) -> int:
    """Return the decompressed bytes of the content stream of `page`, and of the forms in its resources."""
    streams = [page.get_contents()]
    if "/Resources" in page and "/XObject" in page["/Resources"]:
        objects = (item.get_object() for item in page["/Resources"]["/XObject"].values())
        streams += [item for item in objects if item.get("/Subtype") == "/Form"]
    return sum(len(stream.get_data()) for stream in streams if stream is not None)

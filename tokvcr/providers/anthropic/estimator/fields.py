"""A value in a request with its path, so that a validation error can name it."""

import json
from typing import Any, NamedTuple

from tokvcr.errors import RequestError

_TYPE_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


class UnknownSizeError(RequestError):
    """A valid tool or block, such as a URL image, whose size cannot be computed offline."""

    value: Any = None


class Field(NamedTuple):
    value: Any
    path: str = ""

    def get(self, *keys: str) -> Field:
        """Return a nested field. Its value is `None` if any of `keys` is absent or null."""
        field = self
        for key in keys:
            value = None if field.value is None else field.expect(dict).get(key)
            field = Field(value, f"{field.path}.{key}".lstrip("."))
        return field

    def get_items(self) -> list[Field]:
        """Return the items of a list that may be absent."""
        items = [] if self.value is None else self.expect(list)
        return [Field(item, f"{self.path}[{index}]") for index, item in enumerate(items)]

    def get_text(self) -> str:
        return self.expect(str)

    def get_optional_text(self) -> str:
        return "" if self.value is None else self.get_text()

    def to_json(self, *, ensure_ascii: bool = False, indent: int | None = None) -> str:
        try:
            return json.dumps(self.value, ensure_ascii=ensure_ascii, indent=indent)
        except (TypeError, ValueError) as error:
            raise self.build_error(f"is not plain JSON ({error})") from None

    def expect[T](self, expected: type[T]) -> T:
        if isinstance(self.value, expected):
            return self.value
        if self.value is None:
            raise self.build_error(f"is missing, and must be {_TYPE_NAMES[expected]}")
        raise self.build_error(f"must be {_TYPE_NAMES[expected]}, not {type(self.value).__name__}")

    def build_error(self, problem: str) -> RequestError:
        return RequestError(f"Cannot estimate: {self.path or 'the request'} {problem}.")

    def build_size_error(self, description: str) -> UnknownSizeError:
        return self.build_unreadable_error(f"{description}, whose size only the service knows")

    def build_unreadable_error(self, description: str) -> UnknownSizeError:
        error = UnknownSizeError(str(self.build_error(f"is {description}. Record a count of it instead")))
        error.value = self.value
        return error

"""Classifies a label (a field, variable, header or option name) by whether its value is a secret.

The plugin imports this module, so the patterns are compiled on first use.
"""

import re
from functools import lru_cache
from typing import Literal

# "password" and "credential" values are secret in any format, and a password may contain spaces.
# An "ambiguous" label, such as `key`, has a secret value only if the value looks random.
type LabelKind = Literal["password", "credential", "ambiguous"]

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_PASSWORD_SUFFIXES = ("password", "passwd", "passphrase", "passcode", "pword", "requirepass")
_KEY_QUALIFIERS = (
    "api|access|secret|private|priv|account|auth|app|application|client|consumer|signing|encryption|master|"
    "license|licence|subscription|ssh|shared|service|storage|admin|deploy|hmac|jwt|webhook|functions|recovery"
)
_CREDENTIAL_SUFFIX = r"(?:secrets?|credentials?|authorization|apikeys?)\Z"
# Patterns match the label's lowercase words, joined by spaces.
_CREDENTIAL = (
    rf"(?:\b(?:{_KEY_QUALIFIERS}) ?keys?|token|cookies?|\b(?:access|api|auth) tokens|\bbucket owner"
    r"|\b(?:ssn|social security(?: number)?|cvv|cvc|(?:credit )?card number|pin(?: code)?|otp"
    r"|seed phrase|(?:jsession|phpsess|session)id))\Z"
)
_NOT_SECRET = (
    r"\b(?:(?:primary|foreign|sort|partition|cache|public|pub|idempotency|lookup|object|row|group) key"
    r"|(?:eos|bos|pad|unk|sep|cls|mask|stop|per|first|last|max|input|output|cancellation) token)\Z"
    r"|\A(?:is|has|use|no|require|requires|show|allow|with|include) (?!.* (?:key|token|secret)\Z)"
)
_NOT_PASSWORD_PREFIXES = frozenset(("first", "second", "third", "last", "next", "single", "one", "forward"))
_AMBIGUOUS_WORDS = frozenset(("key", "auth", "sig", "signature", "session", "sid", "pat", "salt", "bearer"))
# These follow a secret's label and do not change its meaning: SECRET_KEY_BASE, DB_PASSWORD_PROD.
_QUALIFIER_SUFFIX = (
    r"(?: (?:value|base|b|hash|hex|data|string|str|text|plain|plaintext|raw|enc|encrypted|confirm"
    r"|confirmation|old|new|prod|production|stage|staging|dev|test|live|ci|primary|secondary|backup"
    r"|admin|bedrock|v))+\Z"
)
_INNER_TERM = r"\b(?:password|passwd|secret|token|(?:api|access|private) key) "
# A label that ends in one of these describes a secret and does not contain it: TOKEN_LIMIT, API_KEY_FILE.
_DESCRIPTORS = (
    "count counts limit budget usage size length len min max type name names id ids file path dir "
    "directory url uri endpoint header prefix field env var policy ttl timeout expiry expires at "
    "seconds enabled required version provider source helper store region model mode method"
)
_MAX_LABEL_LENGTH = 80


def classify_label(label: str) -> LabelKind | None:
    return _classify_label(label[-_MAX_LABEL_LENGTH:])


def is_random(value: str) -> bool:
    """Return whether `value` has the length and the mix of characters of a generated credential."""
    return any(
        len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}", run)) >= 2
        for run in re.findall(r"[A-Za-z0-9+=_-]{16,}", value)
    )


@lru_cache(maxsize=4096)
def _classify_label(label: str) -> LabelKind | None:
    phrase = re.sub(_QUALIFIER_SUFFIX, "", " ".join(re.findall(_WORD, label)).lower())
    if not phrase or re.search(_NOT_SECRET, phrase):
        return None
    *prefixes, last_word = phrase.split(" ")
    if last_word.endswith(_PASSWORD_SUFFIXES) or last_word in ("passwords", "pwd", "pw", "psk", "dbpass"):
        return "password"
    if last_word == "pass":
        return None if prefixes and prefixes[-1] in _NOT_PASSWORD_PREFIXES else "password"
    if re.search(_CREDENTIAL_SUFFIX, last_word) or re.search(_CREDENTIAL, phrase):
        return "credential"
    if prefixes and label.isupper() and last_word in ("key", "auth", "pat", "salt"):
        return "credential"
    if re.search(_INNER_TERM, phrase) and last_word not in _DESCRIPTORS.split():
        # API_KEY_OPENAI is a secret, but a field such as `secret_word` may not be.
        return "credential" if label.isupper() or re.search(r"\b(?:api key|for)\b", phrase) else "ambiguous"
    return "ambiguous" if last_word in _AMBIGUOUS_WORDS or phrase.endswith("session id") else None

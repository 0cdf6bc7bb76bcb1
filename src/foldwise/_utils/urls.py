"""Redaction of credentials in URLs, for messages and files."""

import re

REDACTED = "***"

_URL = re.compile(r"(?is)(.*?[a-z]://)([^/?#]*@)?([^?#]*)(?:\?([^#]*))?.*")


def redact_url(text: str) -> str:
    """If `text` is a URL, redact its user info and query values, and drop its fragment."""
    if not (url := _URL.fullmatch(text)):
        return text
    scheme, userinfo, location, query = url.groups()
    pairs = (pair.partition("=") for pair in query.split("&")) if query else ()
    # A key with no value, or with only base64 padding, is itself the secret.
    redacted_query = "&".join(
        f"{key}={REDACTED}" if value.strip("=") else REDACTED for key, _, value in pairs
    )
    login = f"{REDACTED}@" if userinfo else ""
    return f"{scheme}{login}{location}" + (f"?{redacted_query}" if query else "")

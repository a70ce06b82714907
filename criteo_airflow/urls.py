"""Keeps the credentials that a URL may carry out of logs, messages and the store."""

import re
from urllib.parse import unquote

WEB_SCHEMES = ("http://", "https://")
# The second form is a password with an unescaped / or ? in it: what follows the colon is no port.
_LOGIN = re.compile(r"^[^/?]*@|^[^/?:\[]*:(?!\d*(/|\?|$)).*@")


def is_web(source: str) -> bool:
    return source.lower().startswith(WEB_SCHEMES)


def without_secrets(source: str) -> str:
    """A URL without its user, password, query and fragment. A path is returned as it is."""
    scheme, is_url, rest = source.partition("://")
    if not is_url or scheme == "file":
        return source
    return f"{scheme}://{re.split('[?#]', _LOGIN.sub('', rest))[0]}"


def login_in(url: str) -> tuple[str, str] | None:
    """The user and the password that `without_secrets` takes out."""
    if not (found := _LOGIN.match(url.partition("://")[2])):
        return None
    user, _, password = found[0].removesuffix("@").partition(":")
    return unquote(user), unquote(password)


def without_queries(text: str) -> str:
    """A library's message without the query of any URL or request line in it."""
    return re.sub(r"(?<=\S)\?[^\s'\"]+", "", text)

"""Telling a URL from a path, and showing one without its secrets."""

import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_URL = re.compile(rf"(?:\w+::)*{_SCHEME}")
_BETWEEN = re.compile(rf"::(?={_URL.pattern})")
# A password may hold a slash, but host:8000/a@b.tar has none. In Azure's container@account, neither is secret.
_LOGIN = re.compile(
    r"(?<=://)(?:[^/@:\[]*:(?!\d+/)[^@]*@(?:[^/?]*@)?|(?<!abfs://)(?<!abfss://)(?<!az://)[^/?]*@)"
)
_QUERY = re.compile(r"\?[^?/]*=.*", re.DOTALL)  # outside the web, a ? alone is a wildcard
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)


def is_url(text: object) -> bool:
    """Whether it is a string such as https://host/a.tar or s3://bucket/folder."""
    return isinstance(text, str) and _URL.match(text) is not None


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def parts_of(url: str) -> list[str]:
    """The URLs in WebDataset's a::b."""
    return _BETWEEN.split(url)


def without_login(url: str) -> str:
    return _LOGIN.sub("", url, count=1)


def without_secrets(url: str) -> str:
    """The URL, or each in a::b, without user name, password and query string. A path stays as it is."""
    if not is_url(url):
        return url
    parts = map(without_login, parts_of(url))
    return "::".join((_WEB_QUERY if is_web(part) else _QUERY).sub("", part) for part in parts)

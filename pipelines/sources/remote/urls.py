"""Telling a URL from a path, and showing one without its secrets."""

import re
from urllib.parse import unquote

from fastaug.pipelines.sources.tables.columns import chosen_in

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_URL = re.compile(rf"(?:\w+::)*{_SCHEME}")
_BETWEEN = re.compile(rf"::(?={_URL.pattern})")
# A password may hold a slash, but host:8000/a@b.tar has none. Azure's container@account is no login.
_LOGIN = re.compile(
    r"(?<=://)(?:[^/@:\[]*:(?!\d+/)[^@]*@(?:[^/?]*@)?|(?<!abfs://)(?<!abfss://)(?<!az://)[^/?]*@)"
)
_QUERY = re.compile(r"\?[^?/]*=.*", re.DOTALL)  # outside the web, a ? alone is a wildcard
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_SIGNING = re.compile(
    r"(x-(amz|goog|oss)-[\w-]+|\w*accesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|\w*token|sig|s[etvprs]|sk\w+|s[ir]p|spr|srt)=",
    re.IGNORECASE,
)


def is_url(text: object) -> bool:
    """Whether it is a string such as https://host/a.tar or s3://bucket/folder."""
    return isinstance(text, str) and _URL.match(text) is not None


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def parts_of(url: str) -> list[str]:
    """The URLs in WebDataset's a::b."""
    return _BETWEEN.split(url)


def split_query(url: str) -> tuple[str, str]:
    """The URL up to its query string, and the rest."""
    start = login.end() if (login := _LOGIN.search(url)) else 0
    query = (_WEB_QUERY if is_web(url) else _QUERY).search(url, start)
    return (url[: query.start()], query[0]) if query else (url, "")


def without_secrets(url: str) -> str:
    """The URL, or each in a::b, without user name, password and query string.

    A path stays as it is, and so does a choice of columns such as #label=breed.
    """
    if not is_url(url):
        return url
    address, _ = chosen_in(url)
    parts = (_LOGIN.sub("", split_query(part)[0], count=1) for part in parts_of(address))
    return "::".join(parts) + url.removeprefix(address)


def unescaped(text: str, url: str) -> str:
    """A part of the URL as its owner named it. Only the web has escapes such as %20."""
    return unquote(text) if is_web(url) else text


def name_of(url: str) -> str:
    return unescaped(without_secrets(url), url).rstrip("/")


def identity(url: str) -> str:
    """What stays the same when a URL is signed anew. The rest of a query may say which file is meant."""
    fields = split_query(url)[1][1:].split("&")
    return "&".join([name_of(url), *(each for each in fields if each and not _SIGNING.match(each))])


def scrubbed(text: str, url: str) -> str:
    """A library's message about the URL, which may quote any piece of it."""
    text = re.sub(rf"{_SCHEME}[^\s'\"]+", lambda found: without_secrets(found[0]), text)
    login = found[0] if (found := _LOGIN.search(url)) else ""
    values = [field.split("=", 1)[-1] for field in split_query(url)[1][1:].split("&")]
    for secret in sorted([*re.split("[:@/]", login), *values], key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text

"""The text of URLs. fsspec chains them with "::", as in zip://model.gguf::https://host/models.zip."""

import os
import re
from urllib.parse import quote, urlsplit

HTTP_PROTOCOLS = ("http", "https")
CACHE_PROTOCOLS = {"simplecache", "filecache", "blockcache", "cached"}


def is_url(source: object) -> bool:
    return isinstance(source, str | bytes) and bool(re.match(r"[\w+.-]+(::[\w+.-]+)*://", os.fsdecode(source)))


def links_of(url: str) -> list[str]:
    """Splits a chain into links, each as PROTOCOL://PLACE. An HTTP link is always last, so it may hold "::" itself."""
    link, _, rest = url.partition("::")
    if not rest or url.partition("://")[0] in HTTP_PROTOCOLS:
        return [url if "://" in url else f"file://{url}"]
    return [link if "://" in link else f"{link}://", *links_of(rest)]


def protocol_of(link: str) -> str:
    return link.partition("://")[0]


def without_secrets(url: str) -> str:
    """Drops the login and the query of every link. A local name stays as it is."""
    if not is_url(url):
        return url
    without_logins = re.sub(r"://[^/]*@", "://", url)
    return re.sub(r"\?.*?(?=::\w+://|$)", "", without_logins, flags=re.DOTALL)


def as_one_path(url: str) -> str:
    """Gives a printable name that ends in the file's path, such as zip::https://host/models.zip/model.gguf."""
    links = links_of(without_secrets(url))
    protocols = "::".join(map(protocol_of, links))
    places = [link.partition("://")[2].rstrip("/") for link in reversed(links)]
    return f"{protocols}://{'/'.join(filter(None, places))}"


def as_spelled(url: str) -> str:
    """Escapes only what HTTP cannot send, since a signature covers a URL exactly as it was spelled."""
    parts = urlsplit(url)
    path, query = (quote(part, safe="%/:=&?+!$,;'@()*[]{}|^") for part in (parts.path, parts.query))
    return parts._replace(path=path, query=query, fragment="").geturl()

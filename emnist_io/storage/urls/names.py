"""URLs and their names, which have no secrets.

A URL may hold a password or a signature. So the program passes around its name, and only a ``Source`` has the rest.
"""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_NEVER_QUOTED = "%/:@!$&'()*+,;="
# The parameters of signed links, by the one that shows their scheme: Amazon's and Google's, old and new, and Azure's.
# Any other parameter, even "token" or "key", may be what names the object.
_SIGNING = {
    "x-amz-signature": r"x-amz-(signature|algorithm|credential|date|expires|signedheaders|security-token)",
    "x-goog-signature": r"x-goog-(signature|algorithm|credential|date|expires|signedheaders)",
    "signature": r"signature|expires|policy|awsaccesskeyid|googleaccessid|key-pair-id|x-amz-security-token",
    "sig": r"sig|s[eprtsv]|spr|srt|sk(oid|tid|[tesv])",
}
_VERSION_IN_URL = {  # as s3fs and gcsfs take it
    **dict.fromkeys(("s3", "s3a"), re.compile(r"\?versionId=(.+)$")),
    **dict.fromkeys(("gs", "gcs"), re.compile(r"(?:\?generation=|#)([0-9]+)$")),
}
# In a name the version stands before the bucket, so that the name still ends in the file's suffix.
_IN_A_BUCKET = re.compile(r"[^:]+://(?:\(version (?P<version>[^)]+)\))?(?P<bucket>[^/]*)/?(?P<key>.*)", re.DOTALL)
_LOCATION_OPTIONS = (
    "endpoint_url",
    "endpoint",
    "params",
    "account_name",
    "host",
    "port",
)  # options that say where to look


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


@dataclass(frozen=True, slots=True)
class Source:
    """All that is needed to request one object."""

    name: str
    options: dict[str, Any] = field(repr=False, compare=False)  # the user's storage_options
    user: str = field(default="", repr=False)  # "name:password" from an HTTP URL
    query: str = field(default="", repr=False)
    spelling: str = ""  # of an HTTP URL without those two, where it does not follow from the name

    @property
    def protocol(self) -> str:
        return self.name.partition(":")[0]

    @property
    def url(self) -> str:
        """The HTTP URL, without the user and the query."""
        scheme, _, rest = self.name.partition("://")
        host, slash, path = rest.partition("/")
        return self.spelling or f"{scheme}://{host}{slash}{quote(path, errors='surrogateescape')}"

    def whole_url(self, ending: str = "") -> str:
        """Return the HTTP URL with its user and query, and with ``ending`` after its path."""
        scheme, _, rest = self.url.partition("://")
        url = f"{rest}{ending}"
        if self.user:
            url = f"{self.user}@{url}"
        if self.query:
            url = f"{url}?{self.query}"
        return f"{scheme}://{url}"

    @property
    def bucket_and_key(self) -> tuple[str, str]:
        match: Any = _IN_A_BUCKET.fullmatch(self.name)
        return match["bucket"], match["key"]

    @property
    def version(self) -> str:
        """The version of an object in a bucket that the URL named, if any."""
        match: Any = _IN_A_BUCKET.fullmatch(self.name)
        return unquote(match["version"] or "")

    @property
    def identity(self) -> str:
        """A string that says which object this is. It leaves out any signature, as that differs in each run."""
        query = parse_qsl(self.query, keep_blank_values=True)
        signing = "|".join(_SIGNING[name.lower()] for name, _ in query if name.lower() in _SIGNING)
        if signing:
            query = [(name, value) for name, value in query if not re.fullmatch(signing, name.lower())]
        client_options = self.options.get("client_kwargs") or {}
        location = [options.get(name) for options in (self.options, client_options) for name in _LOCATION_OPTIONS]
        all_headers = dict(self.options.get("headers") or {})
        headers = [(name, value) for name, value in all_headers.items() if name.lower() != "authorization"]
        user_name = self.user.partition(":")[0]
        return ascii((self.spelling or self.name, user_name, query, location, headers))

    def without_secrets(self, text: str) -> str:
        """Remove the secrets from a client's message, which may quote a URL or an option."""
        text = re.sub(r"(?<=://)[^/\s@]*@|\?[^\s'\"]+", "", text)
        values = [self.options, self.user.split(":"), self.query]
        while values:
            value = values.pop()
            if isinstance(value, dict):
                values += value.values()
            elif isinstance(value, list | tuple):
                values += value
            elif isinstance(value, str) and len(value) > 3 and not is_url(value):
                text = text.replace(value, "...")
        return text


def parse(url: str, options: dict[str, Any]) -> Source:
    """Split a URL into its name and its secrets."""
    scheme, _, rest = url.partition("://")
    if is_http(url):
        return _parse_http(scheme.lower(), rest, options)
    return _parse_other(scheme.lower(), rest, options)


def _parse_other(scheme: str, rest: str, options: dict[str, Any]) -> Source:
    host = rest.partition("/")[0]
    user = host.rpartition("@")[0]
    if ":" in user:
        raise ValueError(f"A URL with {scheme}:// cannot hold a password. Pass it in storage_options=.")
    if scheme in _VERSION_IN_URL:
        version = _VERSION_IN_URL[scheme].search(rest)
        if version:
            rest = f"(version {quote(version[1], safe='')}){rest[: version.start()]}"
    return Source(f"{scheme}://{rest}".rstrip("/"), options)


def _parse_http(scheme: str, rest: str, options: dict[str, Any]) -> Source:
    without_fragment = rest.partition("#")[0]
    address, _, query = without_fragment.partition("?")
    host, slash, path = address.partition("/")
    user, _, bare_host = host.rpartition("@")
    name = f"{scheme}://{bare_host}{slash}{unquote(path, errors='surrogateescape')}".rstrip("/")
    # A signature covers the path as it is spelled, so only what can never stand in a URL is quoted.
    spelled = f"{scheme}://{bare_host}{slash}{quote(path, safe=_NEVER_QUOTED)}".rstrip("/")
    return Source(name, options, user, quote(query, safe=_NEVER_QUOTED + "?[]"), spelled)


def shown(path: Any) -> Any:
    """Return a path or a URL as it may be printed or saved."""
    if not is_url(path):
        return path
    if is_http(path):
        return parse(path, {}).name
    return re.sub(r"(?<=://)[^/]*:[^/]*@", "", path)

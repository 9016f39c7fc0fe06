"""A URL may hold secrets. So the program passes around its name, which has none, and only a ``Source`` has the rest."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_AS_THEY_ARE = "%/:@!$&'()*+,;="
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
_PLACING = ("endpoint_url", "endpoint", "params", "account_name", "host", "port")  # options that say where to look


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


@dataclass(frozen=True, slots=True)
class Source:
    """All that is needed to ask for one object."""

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
        """For HTTP, without the user and the query."""
        scheme, _, rest = self.name.partition("://")
        host, slash, path = rest.partition("/")
        return self.spelling or f"{scheme}://{host}{slash}{quote(path, errors='surrogateescape')}"

    def whole_url(self, ending: str = "") -> str:
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{self.user}{'@' * bool(self.user)}{rest}{ending}{'?' * bool(self.query)}{self.query}"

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
        """What says which object this is. A signature does not, as it is another in each run."""
        query = parse_qsl(self.query, keep_blank_values=True)
        signing = "|".join(filter(None, (_SIGNING.get(name.lower()) for name, _ in query)))
        query = [pair for pair in query if not (signing and re.fullmatch(signing, pair[0].lower()))]
        options = [
            (each or {}).get(name) for each in (self.options, self.options.get("client_kwargs")) for name in _PLACING
        ]
        headers = [
            pair for pair in dict(self.options.get("headers") or {}).items() if pair[0].lower() != "authorization"
        ]
        return ascii((self.spelling or self.name, self.user.partition(":")[0], query, options, headers))

    def without_secrets(self, text: str) -> str:
        """For what a client has said, which may quote a URL or an option."""
        text = re.sub(r"(?<=://)[^/\s@]*@|\?[^\s'\"]+", "", text)
        values = [self.options, self.user.split(":"), self.query]
        while values:
            if isinstance(value := values.pop(), dict | list | tuple):
                values += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str) and len(value) > 3 and not is_url(value):
                text = text.replace(value, "...")
        return text


def parse(url: str, options: dict[str, Any]) -> Source:
    scheme, _, rest = url.partition("://")
    scheme, query = scheme.lower(), ""
    if is_http(url):
        rest, _, query = rest.partition("#")[0].partition("?")
    host, slash, path = rest.partition("/")
    user, _, bare_host = host.rpartition("@")
    if not is_http(url):
        if ":" in user:
            raise ValueError(f"A URL with {scheme}:// cannot hold a password. Pass it in storage_options=.")
        if scheme in _VERSION_IN_URL and (version := _VERSION_IN_URL[scheme].search(rest)):
            rest = f"(version {quote(version[1], safe='')}){rest[: version.start()]}"
        return Source(f"{scheme}://{rest}".rstrip("/"), options)
    name = f"{scheme}://{bare_host}{slash}{unquote(path, errors='surrogateescape')}".rstrip("/")
    # A signature covers the path as it is spelt, so only what can never stand in a URL is quoted.
    spelt = f"{scheme}://{bare_host}{slash}{quote(path, safe=_AS_THEY_ARE)}".rstrip("/")
    return Source(name, options, user, quote(query, safe=_AS_THEY_ARE + "?[]"), spelt)


def shown(path: Any) -> Any:
    """A path or a URL as it may be printed or saved."""
    if not is_url(path):
        return path
    return re.sub(r"(?<=://)[^/]*:[^/]*@", "", path) if not is_http(path) else parse(path, {}).name

"""One opening of remote data: its ``storage_options``, the URLs behind its names, and what the servers have said.

Formats pass paths around as text. For a URL that text is its name, and the rest is found here, through a context.
"""

import contextvars
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...base.errors import Unreachable
from ...base.threads import result_of
from .clients import FOLDER, IN_FLIGHT, Listing, Status
from .names import Source, is_http, parse
from .retry import ask


class Access:
    """The options, URLs and answers of one opening. A dataset keeps it for the fields that are opened later.

    Each question is put to a server once. ``failures`` collects the errors that ``accessing`` raises at its end.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}.")
        self.options = dict(options or {})
        self._sources: dict[str, Source] = {}
        self._answers: dict[tuple[str, str], Any] = {}  # by the question and the name. A refusal is its error.
        self.failures: list[Exception] = []
        # Set this to an empty set to ignore what earlier runs have cached. It collects the keys that were dropped.
        self.fetched_anew: set[str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        found = {key: answer for key, answer in self._answers.items() if key[0] == "status"}
        return vars(self) | {"_answers": found, "failures": []}

    def name_of(self, url: str) -> str:
        """The URL's name, without secrets. Those are noted, and also used for objects beside or below that URL."""
        if self.knows(url):
            return url
        source = parse(url, self.options)
        name, (scheme, _, rest) = source.name, source.name.partition("://")
        near = self.source(name)
        if name in self._sources and not (source.user or source.query):
            return name
        if not (source.user or source.query) and (near.user or near.query):
            return name  # It was made from the name of a URL that has secrets, and needs those too.
        for number in itertools.count(2):  # Two URLs may differ in their queries alone.
            if self._sources.setdefault(name, replace(source, name=name)).identity == source.identity:
                break
            name = f"{scheme}://({number}){rest}"
        if is_http(url) and url.partition("?")[0].endswith("/"):
            self._answers["status", name] = FOLDER
        folder = source if name == source.name else Source("", {})
        while (above := os.path.dirname(folder.name)).count("/") > 1:
            folder = replace(folder, name=above, spelling=os.path.dirname(folder.spelling))
            self._sources.setdefault(f"{above}/", folder)
        return name

    def knows(self, name: str) -> bool:
        """Whether this is a name that has been looked up, and so neither a pattern nor a URL that needs decoding."""
        return isinstance(self._known("status", name), Status)

    def source(self, name: str) -> Source:
        """How to ask for ``name``: with the secrets of its own URL, or else of the nearest folder above it."""
        above = name
        while "://" in above:
            if found := self._sources.get(above) or self._sources.get(f"{above}/"):
                if above == name:
                    return found
                below = Source(f"x://{name[len(above) :]}", {}).url[4:]
                return replace(found, name=name, spelling=found.spelling and found.spelling + below)
            above = os.path.dirname(above)
        return Source(name, self.options)

    def _known(self, question: str, name: str) -> Any:
        """The answer or refusal that is known already, perhaps from the folder's listing. None if there is none."""
        if (question, name) in self._answers or question != "status":
            return self._answers.get((question, name))
        folder, _, last = name.rpartition("/")
        if isinstance(listing := self._answers.get(("listing", folder)), dict):
            if last in listing or not is_http(name):  # An index page need not show everything.
                return listing.get(last, FileNotFoundError(2, "No such object", name))
        return None

    def prepare(self, question: str, names: Iterable[str]) -> None:
        """Ask for the "status" or the "listing" of many names at once."""
        started: dict[str, Future[Any]] = {}

        def finish(name: str) -> None:
            try:
                self._answers[question, name] = result_of(started[name])
            except (FileNotFoundError, PermissionError) as error:
                self._answers[question, name] = error
            except Unreachable as error:
                self.failures.append(error)
                raise
            del started[name]

        try:
            for name in names:
                if name not in started and self._known(question, name) is None:
                    source = self.source(name)
                    started[name] = ask(source, lambda client, source=source: getattr(client, question)(source))  # type: ignore[misc]
                if len(started) >= IN_FLIGHT:
                    finish(next(iter(started)))
            while started:
                finish(next(iter(started)))
        finally:
            for future in started.values():
                future.cancel()

    def _answer(self, question: str, name: str) -> Any:
        self.prepare(question, [name])
        if isinstance(answer := self._known(question, name), OSError):
            raise type(answer)(answer.errno, answer.strerror, answer.filename)
        return answer

    def status(self, name: str) -> Status:
        """Raises FileNotFoundError or PermissionError if that is what the server says."""
        try:
            return self._answer("status", name)
        except PermissionError as denied:
            if self._is_listed(name):  # Whoever passes over this file would lose its samples or labels.
                self.failures.append(denied)
            raise

    def _is_listed(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        try:
            return "://" in folder and last in self.listing(folder)
        except OSError:
            return False

    def listing(self, name: str) -> Listing:
        try:
            return self._answer("listing", name)
        except OSError as error:
            if not is_http(name):
                raise
            problem = "The server does not list this folder. Name the files, as in shard-{000..099}.tar"
            raise type(error)(error.errno, problem, error.filename) from None

    def take_as_folder(self, name: str) -> None:
        self._answers["status", name] = FOLDER


_current = contextvars.ContextVar[Access | None]("access", default=None)


def current() -> Access:
    return _current.get() or Access()


@contextmanager
def accessing(given: Access | Mapping[str, Any] | None = None) -> Iterator[Access]:
    """Takes ``storage_options``, or the access of an earlier opening. With None it joins the one that is under way.

    Formats try things, and pass over those that fail. So a server's failure is raised again here, or a dataset could
    be opened with, say, its labels left out.
    """
    access = given if isinstance(given, Access) else current() if given is None else Access(given)
    token, before = _current.set(access), len(access.failures)
    try:
        yield access
    except Exception:
        if len(access.failures) == before:
            raise
    finally:
        _current.reset(token)
    if len(access.failures) > before:
        raise access.failures[before]

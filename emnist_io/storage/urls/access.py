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

    Each status or listing is requested once. ``failures`` collects the errors that ``accessing`` raises at its end.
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
        statuses = {key: answer for key, answer in self._answers.items() if key[0] == "status"}
        return vars(self) | {"_answers": statuses, "failures": []}

    def name_of(self, url: str) -> str:
        """Return the URL's name, without secrets. Those are kept, and also used for objects beside or below it."""
        if self.knows(url):
            return url
        source = parse(url, self.options)
        if not (source.user or source.query):
            nearest = self.source(source.name)
            # If it was made from the name of a URL that has secrets, it needs those too.
            if source.name in self._sources or nearest.user or nearest.query:
                return source.name
        name = self._register(source)
        if is_http(url) and url.partition("?")[0].endswith("/"):
            self._answers["status", name] = FOLDER
        if name == source.name:
            self._register_folders_above(source)
        return name

    def _register(self, source: Source) -> str:
        """Keep ``source``, and return its name. That is numbered if it is taken, as URLs may differ in query alone."""
        name = source.name
        scheme, _, rest = name.partition("://")
        for number in itertools.count(2):
            registered = self._sources.setdefault(name, replace(source, name=name))
            if registered.identity == source.identity:
                break
            name = f"{scheme}://({number}){rest}"
        return name

    def _register_folders_above(self, source: Source) -> None:
        """Give the secrets of ``source`` to each folder above it that is not known yet."""
        folder = source
        above = os.path.dirname(source.name)
        while above.count("/") > 1:
            folder = replace(folder, name=above, spelling=os.path.dirname(folder.spelling))
            self._sources.setdefault(f"{above}/", folder)
            above = os.path.dirname(above)

    def knows(self, name: str) -> bool:
        """Return whether this name has been looked up, and so is neither a pattern nor a URL that needs decoding."""
        return isinstance(self._known("status", name), Status)

    def source(self, name: str) -> Source:
        """Return how to request ``name``: with the secrets of its own URL, or else of the nearest folder above it."""
        above = name
        while "://" in above:
            known = self._sources.get(above) or self._sources.get(f"{above}/")
            if known:
                if above == name:
                    return known
                # A stand-in scheme lets `Source.url` quote the rest of the path.
                below = Source(f"x://{name[len(above) :]}", {}).url.removeprefix("x://")
                spelling = known.spelling + below if known.spelling else ""
                return replace(known, name=name, spelling=spelling)
            above = os.path.dirname(above)
        return Source(name, self.options)

    def _known(self, question: str, name: str) -> Any:
        """Return the answer or refusal that is known already, perhaps from the folder's listing, or else None."""
        if (question, name) in self._answers or question != "status":
            return self._answers.get((question, name))
        folder, _, last = name.rpartition("/")
        listing = self._answers.get(("listing", folder))
        if isinstance(listing, dict):
            if last in listing or not is_http(name):  # An index page need not show everything.
                return listing.get(last, FileNotFoundError(2, "No such object", name))
        return None

    def prepare(self, question: str, names: Iterable[str]) -> None:
        """Request the "status" or the "listing" of many names at once."""
        started: dict[str, Future[Any]] = {}

        def start(name: str) -> None:
            source = self.source(name)
            started[name] = ask(source, lambda client: getattr(client, question)(source))

        def finish_oldest() -> None:
            name = next(iter(started))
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
                    start(name)
                if len(started) >= IN_FLIGHT:
                    finish_oldest()
            while started:
                finish_oldest()
        finally:
            for future in started.values():
                future.cancel()

    def _answer(self, question: str, name: str) -> Any:
        self.prepare(question, [name])
        answer = self._known(question, name)
        if isinstance(answer, OSError):
            raise type(answer)(answer.errno, answer.strerror, answer.filename)
        return answer

    def status(self, name: str) -> Status:
        """Return an object's status. Raises FileNotFoundError or PermissionError if that is what the server says."""
        try:
            return self._answer("status", name)
        except PermissionError as denied:
            if self._is_listed(name):  # A caller that skipped this file would lose its samples or labels.
                self.failures.append(denied)
            raise

    def _is_listed(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        try:
            return "://" in folder and last in self.listing(folder)
        except OSError:
            return False

    def listing(self, name: str) -> Listing:
        """Return what a folder holds."""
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
    """Return the ``Access`` of the enclosing ``accessing`` block, or else a new one."""
    return _current.get() or Access()


@contextmanager
def accessing(given: Access | Mapping[str, Any] | None = None) -> Iterator[Access]:
    """Make an ``Access`` current within a ``with`` block.

    ``given`` is ``storage_options``, or the access of an earlier opening. With None, the current one stays.

    Formats try things, and skip those that fail. So a server's failure is raised again here, or a dataset could
    be opened with, say, its labels left out.
    """
    if isinstance(given, Access):
        access = given
    elif given is None:
        access = current()
    else:
        access = Access(given)
    token = _current.set(access)
    before = len(access.failures)
    try:
        yield access
    except Exception:
        if len(access.failures) == before:
            raise
    finally:
        _current.reset(token)
    if len(access.failures) > before:
        raise access.failures[before]

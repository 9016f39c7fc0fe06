"""One recipe on JPEGs, in every loader that has it."""

from collections.abc import Iterator
from functools import partial

from emnist_io import Loader, open_dataset, transforms

from ..harness import CORES, Run, Start, epoch_of, race
from ..peers import dali
from ..peers import photographs as peers
from ..recipe_book import IMAGENET, RECIPES, native_loader
from ..rows import Row, times
from ..stores import Stores
from . import recipes

_YARDSTICK = "emnist-io, ImageFolder"


def _opened(stores: Stores, from_shards: bool, cache: str) -> Run:
    path = stores.jpeg_shards() if from_shards else stores.jpeg_folder()
    data = open_dataset(path, transform=RECIPES[IMAGENET].make_transform(transforms), cache=cache)
    return epoch_of(Loader(data, peers.BATCH, True), len(data))


def _through_dali(stores: Stores) -> Run:
    from emnist_io.dali import DaliLoader

    return epoch_of(native_loader(stores, IMAGENET, DaliLoader), len(stores.jpeg_paths()))


def against_peers(stores: Stores) -> Iterator[Row]:
    stores.jpeg_shards()
    contenders: dict[str, Start] = {
        _YARDSTICK: partial(recipes.ours, stores, IMAGENET),
        "emnist-io, shards": partial(_opened, stores, True, "none"),
        "emnist-io, decoded images cached in RAM": partial(_opened, stores, False, "auto"),
        "emnist-io's DaliLoader": partial(_through_dali, stores),
        "decoding alone, with no transform": partial(peers.decoding_alone, stores, CORES),
        "DALI": partial(dali.on_recipe, stores, IMAGENET, CORES),
        "FFCV": partial(peers.ffcv, stores, CORES),
        "SPDL": partial(peers.spdl, stores, CORES),
        "webdataset": partial(peers.web_dataset, stores, CORES),
    }
    rates = race(contenders, 3)
    for name in sorted(rates, key=lambda name: -rates[name]):
        ratio = rates[name] / rates[_YARDSTICK]
        yield Row({"": name, "rate": times(ratio)}, ratio)

"""Each speed and memory target beside its baseline: python -m benchmarks.targets FILE.csv [GROUP ...]"""

import argparse
import sys
from pathlib import Path

from emnist_io.cli.console import run_command

from . import (
    augmenting,
    cold,
    fields,
    frames,
    functions,
    label_tables,
    large,
    layouts,
    loading,
    one_word,
    photographs,
    remote,
    saving,
    scaling,
    scans,
    training,
    user_code,
)
from .groups import Benchmark, run_group

GROUPS: dict[str, list[Benchmark]] = {
    "loading": [
        loading.against_the_limit,
        loading.checksums,
        loading.without_mappings,
        loading.against_h5py,
        loading.text,
        loading.png,
        loading.start_up,
    ],
    "fields": [fields.four_fields, fields.combined],
    "layouts": [layouts.numpy_files, layouts.parquet],
    "labels": [label_tables.million_rows, label_tables.width],
    "transforms": [augmenting.affine, augmenting.normalize, augmenting.cifar],
    "one-word": [one_word.small_images, one_word.on_photographs],
    "user-code": [user_code.small_images, user_code.on_photographs],
    "photographs": [photographs.against_peers],
    "cold": [cold.cold_disk, cold.leaving],
    "remote": [remote.against_a_download, remote.against_webdataset, remote.against_litdata],
    "large": [large.mixing, large.many_files, large.memory],
    "script": [augmenting.script],
    "frames": [frames.against_h5py, frames.against_silx],
    "apply": [functions.stack_sizes, functions.one_read, functions.eigen, functions.against_libertem],
    "scans": [scans.ring, scans.correction, scans.against_libertem],
    "saving": [saving.against_peers],
    "scaling": [scaling.tenfold],
    "training": [training.ocr, training.demo, training.profiler_cost],
    "best": [training.best, training.predicting],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if unknown := set(args.groups) - GROUPS.keys():
        parser.error(f"unknown groups: {', '.join(unknown)}")
    args.csv.stat()
    sound = [run_group(name, GROUPS[name], args.csv, args.out) for name in args.groups or GROUPS]
    return int(not all(sound))


if __name__ == "__main__":
    sys.exit(run_command(main))

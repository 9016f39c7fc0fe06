"""The GPU tests, then the GPU benchmarks, with no network: python -m benchmarks.gpu_check [FILE.csv]"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

from emnist_io.cli.console import run_command
from emnist_io.emnist.demo import demo_files

from . import frames, transfer
from .targets import run_group

BENCHMARKS = [transfer.samples, transfer.dali, transfer.bandwidth, frames.against_h5py, transfer.wait]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="by default the synthetic demo set")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise ValueError(f"torch {torch.__version__} finds no CUDA GPU, so there is nothing to check.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=Path(__file__).parent.parent)
    run_group("gpu", BENCHMARKS, args.data or demo_files()[0], args.out)
    return tests.returncode


if __name__ == "__main__":
    sys.exit(run_command(main))

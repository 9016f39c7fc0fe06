"""``make train`` installs the package, and only those extras that the run asks for."""

import re
import subprocess
from pathlib import Path

import pytest

import made


@pytest.mark.parametrize(
    ("flags", "extras"),
    [
        ("", []),
        ("--config configs/best.yaml --data dali-paintings", []),
        ("--loader dali", ["dali-cuda12"]),
        ("--config={here}/run.yaml", ["dali-cuda12", "tensorboard"]),
        ("--loader=webdataset --data 's3://bucket/*.parquet'", ["webdataset", "parquet", "s3"]),
        ("--data {here}/tables", ["parquet"]),
        ("export --checkpoint run", ["onnx"]),
    ],
)
def test_train_installs_what_the_run_needs(tmp_path, flags, extras):
    Path("run.yaml").write_text('loader: "dali"  # or webdataset\nlogger: tensorboard\n')
    Path("tables").mkdir(), Path("tables/train.parquet").touch()
    settings = [f"VENV={tmp_path}/env", "DALI=dali-cuda12", f"ARGS={flags.format(here=tmp_path)}"]
    commands = subprocess.check_output(["make", "--dry-run", "train", *settings], cwd=made.ROOT, text=True)
    assert re.findall(r"pip install .* -e (.*)", commands) == [".", *(f"'.[{extra}]'" for extra in extras)]

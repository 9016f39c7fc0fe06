"""What a profile means, in words."""

from typing import Any

INPUT_BOUND = 0.10  # share of the time spent waiting, from which the loader is worth changing

_SETTINGS = {
    "read": 'cache="host", more num_workers, or converting to HDF5 (emnist-io convert)',
    "decode": 'cache="host", more num_workers, or a format with less to decode (uncompressed HDF5)',
    "transform": "emnist_io.transforms or processes=True for what loader.explain() says runs a sample at a time",
    "copy": 'Loader(device="cuda") with dtype=torch.uint8, or cache="device"',
    None: "more num_workers and pin_memory=True, or emnist_io.Loader, which also times each stage",
}


def judge(wait_fraction: float, stages: dict[str, float] | None) -> dict[str, Any]:
    slowest = max(stages, key=lambda stage: stages[stage]) if stages else None
    gain, bound = 1 / max(1 - wait_fraction, 1e-3), "input" if wait_fraction >= INPUT_BOUND else "model"
    words = f"{bound.capitalize()}-bound: {wait_fraction:.1%} of the time goes on waiting for data"
    words += f", mostly in {slowest}." if slowest and bound == "input" else "."
    words += f" A faster loader could make training at most {gain:.2f}x as fast."
    setting = _SETTINGS[slowest] if bound == "input" else "a larger batch, mixed precision or a smaller model"
    return {
        "bound": bound,
        "slowest_stage": slowest,
        "max_speedup": gain,
        "setting": setting,
        "verdict": f"{words} Try {setting}.",
    }


def table(report: dict[str, Any]) -> str:
    rows = [
        ("samples/s", f"{report['samples_per_second']:,.0f}"),
        ("MB/s", f"{report['megabytes_per_second']:,.1f}"),
        ("waiting for data", f"{report['data_wait_fraction']:.1%}"),
        *((f"  {stage}", f"{share:.1%}") for stage, share in (report["stages"] or {}).items()),
        ("warm-up, set apart", f"{report['warmup_seconds']:.2f} s"),
    ]
    return "\n".join(f"{name:<20}{value:>12}" for name, value in rows)

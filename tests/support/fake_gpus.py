"""A stand-in for nvidia-smi, for checks that read it."""

import sys

H100 = {"name": "NVIDIA H100 80GB HBM3", "compute_cap": "9.0", "memory.total": "81559 MiB"}
V100 = {"name": "Tesla V100-SXM2-16GB", "compute_cap": "7.0", "memory.total": "16384 MiB"}
GB10 = {"name": "NVIDIA GB10", "compute_cap": "12.1", "memory.total": "[N/A]"}

_PROGRAM = """#!{python}
import sys

if {failure!r}:
    print({failure!r})
    sys.exit(18)
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
for card in {cards!r}:
    print(", ".join(card[field] for field in fields))
"""


def nvidia_smi(folder, *cards, driver="580.65.06", failure=""):
    """Put one in `folder`, which then goes on PATH. No other folder's cards have the same UUIDs."""
    rows = [
        {**card, "index": str(n), "uuid": f"GPU-{n}abc-{abs(hash(folder))}", "driver_version": driver}
        for n, card in enumerate(cards)
    ]
    folder.mkdir(exist_ok=True)
    (folder / "nvidia-smi").write_text(_PROGRAM.format(python=sys.executable, cards=rows, failure=failure))
    (folder / "nvidia-smi").chmod(0o755)
    return folder

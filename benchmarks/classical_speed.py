"""The 87 features beside a straightforward version, and both protocols on 540 patches' features."""

import tempfile
from pathlib import Path

import straightforward
from common import parse, seconds, versus
from patches import write_patches

from phototype.classical import ProtocolSettings
from phototype.classical.protocols import run_protocols
from phototype.classical.psoriasis import measure_skin
from phototype.data import load_data
from phototype.images import read_image

if __name__ == "__main__":
    options = parse(__doc__)
    full_size = options.data / "ham10000_full_size"
    with tempfile.TemporaryDirectory() as folder:
        write_patches(full_size if full_size.is_dir() else options.data / "ham10000", Path(folder))
        for name, table in (
            ("64 px patches", load_data(folder)),
            ("whole images", load_data(options.data / "ham10000")[:2000]),
        ):
            few = table["image"].head(20)
            plain = seconds(lambda few=few: [straightforward.skin_features(read_image(path)) for path in few]) / len(
                few
            )
            ours = seconds(lambda table=table: measure_skin(table)) / len(table)
            versus(f"Features of {len(table)} {name}", 1000 * ours, 1000 * plain, "ms each", "straightforward")
        table, features, _ = measure_skin(load_data(folder))
        taken = seconds(lambda: run_protocols(table, features, "lesion", ProtocolSettings()))
        print(f"Both protocols on {len(table)} patches' features: {taken:.0f} s")

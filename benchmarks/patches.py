"""A stand-in for psoriasis against healthy skin: 540 patches from inside and outside HAM10000's masks.

python benchmarks/patches.py data/ham10000 data/patches
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from phototype.data import load_data
from phototype.files import write_file
from phototype.images import encode_image, read_image_and_mask, resize
from phototype.skin.regions import find_regions

SIDE, EACH, FROM_ONE_IMAGE = 64, 270, 6


def write_patches(data, out):
    """Write `out/CLASS/LESION/n.png`, so that a lesion's patches form one group."""
    rng, counts = np.random.default_rng(0), {"lesion": 0, "healthy": 0}
    for row in load_data(data).drop_duplicates("group").sample(frac=1, random_state=0).itertuples():
        pixels, mask = read_image_and_mask(row.image, row.mask)
        regions = find_regions(pixels, mask)
        for label, region in (("lesion", regions.lesion), ("healthy", regions.skin)):
            covered = cv2.boxFilter(resize(region, pixels.shape).astype(np.float32), -1, (SIDE, SIDE), anchor=(0, 0))
            corners = np.argwhere(covered[:-SIDE:SIDE, :-SIDE:SIDE] > 0.98) * SIDE
            for top, left in rng.permutation(corners)[: min(FROM_ONE_IMAGE, EACH - counts[label])]:
                counts[label] += 1
                patch = encode_image(pixels[top : top + SIDE, left : left + SIDE], "png")
                write_file(out / label / row.group / f"{label}-{counts[label]}.png", patch)
        if min(counts.values()) == EACH:
            break
    return counts


if __name__ == "__main__":
    print(write_patches(Path(sys.argv[1]), Path(sys.argv[2])))

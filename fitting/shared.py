"""What the fitting scripts share: the photographs that may be fitted on, and the file of constants."""

import argparse
import json
from importlib import resources
from pathlib import Path

import numpy as np
import torch

from phototype.data import load_data
from phototype.skin.colour import to_linear


def parse(description, steps):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder that holds the public data sets")
    parser.add_argument("--steps", type=int, default=steps)
    torch.manual_seed(0)
    return parser.parse_args()


def fitting_half(data):
    """Fitzpatrick17k's photographs whose hash starts with an even digit. The benchmarks judge on the others."""
    table = load_data(data / "fitzpatrick17k")
    return table[table["md5hash"].str[0].isin(list("02468ace")) & (table["phototype"] != "")]


def as_linear(images):
    return torch.from_numpy(np.stack([to_linear(image) for image in images])).permute(0, 3, 1, 2).contiguous()


def save(name, constants):
    text = json.dumps(constants, default=lambda values: np.round(values.detach().double().numpy(), 3).tolist())
    path = Path(str(resources.files("phototype.skin"))) / name
    path.write_text(text.replace('], "', '],\n  "').replace('}, "', '},\n "') + "\n", "utf-8")

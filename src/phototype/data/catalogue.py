"""The public data sets that Phototype knows: who made them, their licence, and where they are published."""

from collections.abc import Iterable
from dataclasses import dataclass

_ISIC = "https://isic-archive.s3.amazonaws.com/challenges"
_MILK = "https://isic-archive.s3.amazonaws.com/dois/10.34970-648456"


@dataclass(frozen=True)
class Collection:
    credit: str
    licence: str
    home: str
    files: tuple[str, ...] = ()
    """What `data download` fetches. It is empty where the publisher hands the data out on request."""


COLLECTIONS = {
    "ham10000": Collection(
        "Tschandl, Rosendahl and Kittler (2018); masks by Tschandl et al. (2020)",
        "CC BY-NC 4.0",
        "https://doi.org/10.7910/DVN/DBW86T",
    ),
    "milk10k": Collection("MILK study team, ISIC Archive", "CC BY-NC 4.0", "https://doi.org/10.34970/648456"),
    "fitzpatrick17k": Collection("Groh et al. (2021)", "CC BY-NC-SA 3.0", "https://github.com/mattgroh/fitzpatrick17k"),
    "ddi": Collection("Daneshjou et al. (2022)", "Stanford's research use agreement", "https://ddi-dataset.github.io"),
    "pad-ufes-20": Collection("Pacheco et al. (2020)", "CC BY 4.0", "https://doi.org/10.17632/zr7vgbcyr2.1"),
    "scin": Collection(
        "Google and Stanford", "SCIN Data Use License", "https://github.com/google-research-datasets/scin"
    ),
    "isic2018": Collection("ISIC 2018 challenge", "CC BY-NC 4.0", "https://challenge.isic-archive.com/data/"),
    "isic2019": Collection("ISIC 2019 challenge", "CC BY-NC 4.0", "https://challenge.isic-archive.com/data/"),
    "isic2020": Collection("SIIM-ISIC 2020 challenge", "CC BY-NC 4.0", "https://challenge.isic-archive.com/data/"),
    "isic-archive": Collection(
        "ISIC Archive; see each row's attribution",
        "See each row's copyright_license",
        "https://www.isic-archive.com",
    ),
    "drawn": Collection("Lesions drawn by Phototype, not photographs", "MIT", ""),
}


def credits(names: Iterable[str]) -> list[dict[str, str]]:
    """Credit and licence for each distinct name in a manifest's `collection` column."""
    unknown = Collection("Supplied by the user", "Not stated", "")
    return [
        {"name": name or "own data", "credit": found.credit, "licence": found.licence, "home": found.home}
        for name in sorted(set(names))
        for found in [COLLECTIONS.get(name, unknown)]
    ]

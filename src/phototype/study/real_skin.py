"""`realism`: variants beside real photographs of dark skin."""

from contextlib import nullcontext
from typing import Any

from phototype.data.loading import Data, load_data
from phototype.data.manifest import is_variant
from phototype.files import PathLike, write_json
from phototype.outputs import REALISM, claim_folder
from phototype.pages import write_page
from phototype.skin.phototypes import PHOTOTYPES, choose_tones
from phototype.study.settings import RealismSettings
from phototype.stylize.realism import Sample, measure_realism, recorded_as


def realism(
    variants: Data, real: Data, settings: RealismSettings | None = None, out: PathLike | None = None
) -> dict[str, dict[str, Any]]:
    """The energy distance to real dark skin from the variants, their sources, and more real dark skin.

    Each also has the share of it that a tone classifier has `called_dark`, and its plain `statistics`. `low` and
    `high` span 95% of the draws. `out` gets these, and a page that shows the variants beside the real photographs.
    """
    settings = settings or RealismSettings()
    with nullcontext() if out is None else claim_folder(out, REALISM) as folder:
        table, dark = load_data(variants), load_data(real, settings.real_where, settings)
        known = tuple(dict.fromkeys([*PHOTOTYPES, *table.loc[is_variant(table), "phototype"]]))
        tones = choose_tones(settings.phototypes, known)
        sample = Sample.of(
            table, dark if settings.real_where else recorded_as(dark, tones), tones, settings.limit, settings.seed
        )
        figures = measure_realism(sample, settings.model, settings.size, settings.seed)
        if folder:
            settings.save(folder, "realism-")
            write_json(folder / "report.json", {"format": 1} | figures)
            shown = {"figures": figures, "pictures": sample.pictures(), "model": settings.model, "fitted": False}
            write_page(folder / "report.html", "realism.html", realism=shown)
    return figures

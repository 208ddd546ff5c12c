"""The `stylize` job: plan the work, do what is missing, and write the manifest, report and data card."""

import hashlib
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from phototype.data.loading import Data, find_unreadable, load_data, load_data_sets, split_by
from phototype.data.manifest import MEASURED_COLUMNS, is_variant, read_manifest, recorded_phototypes, stack
from phototype.data.modalities import complete_modalities
from phototype.data.splits import sample_images
from phototype.errors import PhototypeError
from phototype.files import PathLike, fingerprint, relative_to, sha256
from phototype.images import find_images
from phototype.memory import keep_freed_memory
from phototype.outputs import VARIANTS, claim_folder, kind_of
from phototype.progress import log, progress_bar
from phototype.ranks import Rank
from phototype.skin.restyler import Restyler
from phototype.stylize.edits import write_keeping_edits
from phototype.stylize.journal import RENDERING, Journal
from phototype.stylize.pipeline import Pipeline, Task
from phototype.stylize.reference_looks import choose_looks
from phototype.stylize.references import find_references, keep_references_in_training
from phototype.stylize.report import beside_real, write_data_card, write_report
from phototype.stylize.settings import StylizeSettings


@dataclass(frozen=True)
class StylizeResult:
    out: Path
    made: int
    """Variants that this run made."""
    manifest: pd.DataFrame | None
    """The sources and all their variants. It is None on a rank that finished before the others."""
    errors: list[str]
    """What could not be made, and why."""


def stylize(data: Data, out: PathLike, settings: StylizeSettings | None = None) -> StylizeResult:
    """Restyle DATA into `out`. A rerun makes only what is missing."""
    rank = Rank.from_environment()
    with claim_folder(Path(out).resolve(), VARIANTS, rank=rank.index) as folder:
        if kind_of(folder) is not VARIANTS and find_images(folder):
            raise PhototypeError(
                f"{out} holds images, which a manifest of variants there would hide. Choose another --out."
            )
        return _stylize(data, folder, settings or StylizeSettings(), rank)


def _stylize(data: Data, out: Path, settings: StylizeSettings, rank: Rank) -> StylizeResult:
    tones = settings.tones()
    uses_gatys = settings.method == "gatys"
    if not uses_gatys and settings.recipe == "paper":
        raise PhototypeError("--recipe paper needs --method gatys.")
    real = load_data(settings.real, settings.real_where) if settings.real else None
    references = find_references(settings.references, settings.replace(phototypes=()).tones())
    photographs = sorted({path for paths in references.values() for path in paths})
    if problems := find_unreadable([str(path) for path in photographs]):
        raise PhototypeError(f"A reference is unusable: {next(iter(problems.values()))}.")
    before = read_manifest(out / "manifest.csv") if (out / "manifest.csv").exists() else None
    sources = _split_sources(data, out, before, settings, photographs)
    sources["modality"] = complete_modalities(sources, settings.modality, before)
    weights = None
    if uses_gatys:
        # Imported only here, so that the pigment method starts without torch.
        from phototype.networks.vgg import vgg_weights
        from phototype.stylize.texturing import GatysRestyler

        weights = vgg_weights(settings.backbone, settings.weights)
    recipe = settings.fixed() | {
        "rendering": RENDERING,
        "weights_sha256": weights and sha256(weights),
        "references_sha256": _folder_hash(settings.references),
    }

    journal = Journal(out, rank)
    journal.open(recipe)
    plan = _plan(sources, out, settings, tones)
    chosen = sample_images(sources, settings, first=() if before is None else before["image"]).index
    tasks = _still_to_do([plan[row] for row in chosen[rank.index :: rank.count]], journal)
    unreadable = find_unreadable([path for task in tasks for path in (task.image, task.mask) if path])
    for problem in unreadable.values():
        log.warning(f"Skipping: {problem}.")
    tasks = [task for task in tasks if task.image not in unreadable and task.mask not in unreadable]

    total = sum(len(task.tones) for task in tasks)
    looks = choose_looks(settings, references, set(sources["modality"]))
    restyler = Restyler(looks, settings.seed)
    if weights and total:
        restyler = GatysRestyler.load(looks, weights, settings, references, len(tasks))
    pipeline = Pipeline(out, settings, restyler, journal.add)
    made = _run(pipeline, tasks, total, journal)
    errors = journal.finish([*unreadable.values(), *pipeline.errors])
    if errors is None:
        return StylizeResult(out, made, None, [])

    manifest = write_keeping_edits(
        _manifest(sources, plan, journal, settings.method), out, journal.as_written, is_part=bool(settings.where)
    )
    settings.save(out)
    card = write_data_card(manifest, out, settings, recipe, photographs, looks)
    write_report(manifest, out, card, errors, beside_real(manifest, real, photographs, settings))
    return StylizeResult(out, made, manifest, errors)


def _split_sources(
    data: Data, out: Path, before: pd.DataFrame | None, settings: StylizeSettings, references: list[Path]
) -> pd.DataFrame:
    """DATA's photographs, split as any other command would split them. Those that `before` lists keep their sides."""
    table, data_sets = load_data_sets(data, settings.where, settings)
    originals = ~is_variant(table)
    table, data_sets = (part[originals].reset_index(drop=True) for part in (table, data_sets))
    if table.empty:
        raise PhototypeError("The data holds only variants. Give the original images.")
    earlier = table["split"]
    if before is not None:
        if len(before) and not before["image"].isin(table["image"]).any():
            raise PhototypeError(f"{out} holds variants of other images. Choose another --out.")
        sides = before.drop_duplicates("image").set_index("image")["split"]
        earlier = earlier.mask(earlier == "", table["image"].map(sides).fillna(""))
    return split_by(
        settings, table, data_sets, keep_references_in_training(table.assign(split=earlier), references)["split"]
    )


def _folder_hash(folder: Path | None) -> str | None:
    if folder is None:
        return None
    files = find_images(folder) if folder.is_dir() else [folder]
    listing = [(path.relative_to(folder).as_posix(), sha256(path)) for path in files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def _plan(sources: pd.DataFrame, out: Path, settings: StylizeSettings, tones: tuple[str, ...]) -> list[Task]:
    tasks = []
    known = sources.assign(phototype=recorded_phototypes(sources))[["image", "mask", "split", "modality", "phototype"]]
    for image, mask, split, modality, phototype in known.itertuples(index=False):
        # Texture that stops at an expert's mask draws its outline, which a model under test must not be given.
        use_mask = settings.masks == "all" or (settings.masks == "train" and split != "test")
        place = hashlib.blake2b(os.fsencode(relative_to(image, out)), digest_size=5).hexdigest()
        stamp = f"{fingerprint(image)} {mask and fingerprint(mask)} {use_mask} {modality} {phototype}"
        name = f"{Path(image).stem[:60].lstrip('.')}-{place}"
        tasks.append(Task(image, mask, use_mask, modality, phototype, name, stamp, tones))
    return tasks


def _still_to_do(tasks: list[Task], journal: Journal) -> list[Task]:
    done: dict[str, dict[str, str]] = {}
    for record in journal.records():
        done.setdefault(record["name"], {})[record["phototype"]] = sys.intern(record["stamp"])
    tasks = [
        replace(task, tones=tuple(tone for tone in task.tones if done.get(task.name, {}).get(tone) != task.stamp))
        for task in tasks
    ]
    return [task for task in tasks if task.tones]


def _run(pipeline: Pipeline, tasks: list[Task], total: int, journal: Journal) -> int:
    kept = "Finished variants are kept, and the same command carries on from there."
    keep_freed_memory()
    try:
        with progress_bar("Restyling", total, unit="variant") as bar:
            for count in pipeline.run(tasks):
                bar.update(count)
    except OSError as error:
        raise PhototypeError(f"Writing to {journal.out} failed: {error.strerror}. {kept}") from error
    return journal.added


def _manifest(sources: pd.DataFrame, plan: list[Task], journal: Journal, method: str) -> pd.DataFrame:
    """Every source that has a variant, followed by the variants."""
    row_of = {task.name: row for row, task in enumerate(plan)}
    scores = [name for name in MEASURED_COLUMNS if method == "gatys" or name != "style_loss_ratio"]

    def cells(record: dict[str, Any]) -> tuple[Any, ...]:
        numbers = (record[score] for score in scores)
        return row_of[record["name"]], record["file"], record["phototype"], record["reason"], *numbers

    current = (
        cells(record)
        for record in journal.records()
        if record["name"] in row_of and plan[row_of[record["name"]]].stamp == record["stamp"]
    )
    made = pd.DataFrame(current, columns=["row", "file", "phototype", "reason", *scores])
    made = made.drop_duplicates("file", keep="last").sort_values(["row", "phototype"], ignore_index=True)
    variants = sources.iloc[made["row"]].reset_index(drop=True)
    variants = variants.assign(
        source_image=variants["image"],
        image=f"{journal.out.as_posix()}/" + made["file"].astype("str"),
        phototype=made["phototype"],
        phototype_source="synthetic",
        variant_method=method,
        **{score: made[score].astype(float).round(4) for score in scores},
        passed=(made["reason"] == "").map({True: "true", False: "false"}),
        reason=made["reason"],
    )
    return stack([sources.iloc[made["row"].unique()], variants])

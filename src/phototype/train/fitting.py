"""From a split table to a calibrated bundle."""

import gc
import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import torch

from phototype.bundles import Bundle
from phototype.data.loading import find_unreadable
from phototype.data.manifest import without_failed_variants
from phototype.data.modalities import complete_modalities
from phototype.data.tasks import Task
from phototype.errors import PhototypeError, require_extra, some_of
from phototype.files import sha256
from phototype.networks.devices import can_compile, pick_device, uses_bf16
from phototype.networks.factory import Architecture, Classifier
from phototype.networks.model import Inference
from phototype.networks.speed import speed_up_cpu_training
from phototype.progress import in_batches, log
from phototype.ranks import Rank
from phototype.train.cache import ImageCache
from phototype.train.datasets import TrainingImages, validation_rows
from phototype.train.loaders import Loaders
from phototype.train.module import ClassifierTraining
from phototype.train.processes import training_processes
from phototype.train.resuming import begin_or_resume
from phototype.train.sampling import EpochDraw
from phototype.train.settings import TrainSettings
from phototype.train.signals import StopRequest
from phototype.train.tracking import AtomicCheckpoints, RunRecorder, WandbRecorder

# Training images are cached a little larger than the input, so that crops stay sharp.
_CROP_ROOM = 1.25
# Compiling takes a minute or two. Over CUDA graphs alone it saves a fifteenth of a millisecond an image on one
# GPU; several have no such graphs, and it saves half a millisecond.
_IMAGES_THAT_REPAY_COMPILING, _IMAGES_THAT_REPAY_ON_SEVERAL = 1_500_000, 200_000


def fit(table: pd.DataFrame, task: Task, out: Path, settings: TrainSettings, cache: Path) -> Bundle | None:
    """Train on a table whose labels are `task`'s classes, resuming from `out` if it can.

    The bundle is saved in `out/model`. Ranks other than the first return None.
    """
    if settings.wandb:
        require_extra("wandb", "wandb")
    architecture = replace(Architecture.named(settings.model, settings.size), constancy=settings.constancy)
    weights = settings.weights or (architecture.pretrained_weights() if settings.pretrained else None)
    if settings.pretrained and weights is None:
        log.info("LeNet-5 has no pretrained weights, so it starts from random ones.")
    if (settings.group_dro or settings.balance == "phototype") and not (table["phototype_source"] == "recorded").any():
        raise PhototypeError("--group-dro and --balance phototype need recorded phototypes, and the data has none.")
    gc.collect()  # A trainer refers to itself, so each earlier run of a study would stay in memory.
    device = pick_device(settings.device)
    if device.type == "cuda" and settings.devices > torch.cuda.device_count():
        raise PhototypeError(f"--devices is {settings.devices}, and PyTorch finds {torch.cuda.device_count()} GPUs.")
    torch.manual_seed(settings.seed)
    classifier = Classifier(architecture, len(task.classes), weights, settings.dropout)
    if device.type == "cpu":
        speed_up_cpu_training(classifier)

    side = round(architecture.size * (_CROP_ROOM if settings.geometry else 1))
    caches = {"train": ImageCache(cache, side), "val": ImageCache(cache, architecture.size)}
    renders = settings.colour == "tone" or settings.consistency or settings.restyle
    usable = without_failed_variants(table.assign(modality=complete_modalities(table)) if renders else table)
    rows, skipped = _decode(usable, task, caches, settings)
    train, val = rows["train"], validation_rows(rows["val"], settings)
    draw = EpochDraw(train, train["target"].to_numpy(), settings.tone_share, settings.balance)
    seen = pd.concat(rows.values())
    weights_hash = sha256(weights) if weights else None
    checkpoint = begin_or_resume(out, settings, seen, weights_hash)

    resolved = _resolve(settings, architecture, device, len(draw))
    replays = device.type == "cuda" and _processes(settings) == 1 and settings.compile != "never"
    module = ClassifierTraining(classifier, resolved, np.bincount(draw.targets), val, replays=replays)
    images = TrainingImages(train, caches["train"], architecture.size, resolved)
    data = Loaders(images, draw, val, caches["val"], resolved)
    _run_trainer(module, data, out, checkpoint, device, partial(fit, table, task, out, settings, cache))
    if Rank.from_environment().index:
        return None

    classifier.load_state_dict(module.best["weights"])
    main = val[val["main"]]
    bundle = Bundle.calibrated(
        "network",
        task,
        {name: value.numpy() for name, value in module.best["weights"].items()},
        preprocessing={key: value for key, value in asdict(architecture).items() if key != "name"}
        | {"flips": settings.flips},
        architecture={"name": architecture.name},
        held_out=(
            _scores(Inference(classifier, settings.flips, architecture.size, device), main, caches["val"]),
            main["target"].to_numpy(),
        ),
        seen=seen,
        provenance={
            "pretrained_weights_sha256": weights_hash,
            "epoch": module.best["epoch"],
            "epochs_run": len(module.history),
            "skipped_by_phototype": skipped,
            "settings": resolved.model_dump(mode="json", exclude={"weights", "cache"}),
        },
    )
    bundle.save(out / "model")
    return bundle


def _processes(settings: TrainSettings) -> int:
    """Those that a launcher started, or else those that `--devices` asks for."""
    launched = Rank.from_environment().count
    return launched if launched > 1 else settings.devices


def _resolve(settings: TrainSettings, architecture: Architecture, device: torch.device, images: int) -> TrainSettings:
    """The settings with every automatic choice made."""
    processes = _processes(settings)
    enough = _IMAGES_THAT_REPAY_COMPILING if processes == 1 else processes * _IMAGES_THAT_REPAY_ON_SEVERAL
    repays = images * settings.epochs >= enough and can_compile(device)
    return settings.replace(
        size=architecture.size,
        # A small data set needs enough steps more than it needs full batches.
        batch_size=settings.batch_size or int(np.clip(2 ** round(np.log2(images / 64)), 8, 64)),
        learning_rate=settings.learning_rate or architecture.learning_rate,
        precision="bf16" if uses_bf16(device, settings.precision) else "fp32",
        compile="always" if settings.compile == "always" or (settings.compile == "auto" and repays) else "never",
    )


def _decode(
    table: pd.DataFrame, task: Task, caches: dict[str, ImageCache], settings: TrainSettings
) -> tuple[dict[str, pd.DataFrame], dict[str, int]]:
    """The train and val rows with their `slot` and `target`, and how many images each phototype lost."""
    problems = find_unreadable(table.loc[table["split"] == "test", "image"].tolist())
    rows = {}
    for split, cache in caches.items():
        part = table[table["split"] == split]
        slots, unreadable = cache.fill(part["image"].tolist())
        problems |= unreadable
        part = part[part["image"].isin(slots)].reset_index(drop=True)
        rows[split] = part.assign(slot=part["image"].map(slots), target=part["label"].map(task.classes.index))
    if problems and not settings.skip_unreadable:
        raise PhototypeError(
            f"{len(problems):,} of the images can't be used. Mend them, or pass --skip-unreadable.\n  "
            + "\n  ".join(list(problems.values())[:50])
        )
    lost = table.loc[table["image"].isin(problems), "phototype"].replace("", "unknown").value_counts().to_dict()
    if lost:
        log.warning(
            f"Skipping {some_of(problems)}. Lost by phototype: {some_of((f'{k}: {n}' for k, n in lost.items()), 20)}."
        )
    task.refuse_absent_classes(rows["train"])
    if rows["val"].empty:
        raise PhototypeError("No image is left for validation. Each class needs three groups, and --val-share above 0.")
    return rows, lost


def _run_trainer(
    module: ClassifierTraining,
    data: Loaders,
    out: Path,
    checkpoint: Path,
    device: torch.device,
    job: Callable[[], object],
) -> None:
    """Train to the end. `job` is what each further process of `--devices` does."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    settings, request = module.settings, StopRequest()
    with (
        request.listening(),
        training_processes(settings.devices, job) as (environment, processes, machines),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="lightning|torch._inductor")
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=processes // machines,
            num_nodes=machines,
            strategy="ddp" if processes > 1 else "auto",
            max_epochs=settings.epochs,
            callbacks=[
                RunRecorder(out, checkpoint, request),
                *([WandbRecorder(out, settings)] if settings.wandb else []),
            ],
            plugins=[AtomicCheckpoints(), environment],
            default_root_dir=out,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint if checkpoint.exists() else None)
        except torch.OutOfMemoryError:
            raise PhototypeError("The GPU ran out of memory. Lower --batch-size or --size.") from None


def _scores(inference: Inference, rows: pd.DataFrame, cache: ImageCache) -> np.ndarray:
    """The scores that `predict` will give these rows."""
    return np.concatenate([inference(cache.read(slots)) for slots in in_batches(rows["slot"], inference.batch_size)])

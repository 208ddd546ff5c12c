"""Each rank's loaders for training and validation."""

from typing import Any

import lightning
import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

from phototype.networks.workers import loader_workers
from phototype.ranks import Rank
from phototype.train.cache import ImageCache
from phototype.train.datasets import TrainingImages, ValidationImages
from phototype.train.sampling import Batches, EpochDraw
from phototype.train.settings import TrainSettings
from phototype.train.signals import outlast_signals


class Loaders(lightning.LightningDataModule):
    def __init__(
        self,
        images: TrainingImages,
        draw: EpochDraw,
        val: pd.DataFrame,
        val_cache: ImageCache,
        settings: TrainSettings,
    ) -> None:
        super().__init__()
        self._images, self._draw, self._settings = images, draw, settings
        self._val, self._val_count = ValidationImages(val, val_cache), len(val)

    def _loader(self, images: Any, batches: Any) -> DataLoader[Any]:
        assert self.trainer
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        spare = loader_workers(self._settings.devices) if on_gpu else 0
        workers = spare if self._settings.workers is None else self._settings.workers
        return DataLoader(
            images,
            None,
            sampler=batches,
            num_workers=workers,
            worker_init_fn=outlast_signals,
            pin_memory=on_gpu,
            persistent_workers=workers > 0,
            # Its own, so that starting the loader draws nothing from the stream that a resume must repeat.
            generator=torch.Generator(),
        )

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer and self._settings.batch_size
        rank = Rank(self.trainer.global_rank, self.trainer.world_size)
        # On resuming, Lightning starts the loader before it tells the sampler the epoch.
        module: Any = self.trainer.lightning_module
        start = (len(module.history), module.batches_done)
        batches = Batches(self._draw, self._settings.batch_size, self._settings.seed, rank, start)
        return self._loader(self._images, batches)

    def val_dataloader(self) -> DataLoader[Any]:
        assert self.trainer and self._settings.batch_size
        ranks, size = self.trainer.world_size, self._settings.batch_size
        rows = np.resize(np.arange(self._val_count), (ranks, -(-self._val_count // ranks)))[self.trainer.global_rank]
        return self._loader(self._val, [rows[start : start + size] for start in range(0, len(rows), size)])

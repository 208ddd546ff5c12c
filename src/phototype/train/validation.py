"""The figures of one validation: overall, and for each phototype."""

import math

import pandas as pd
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, multiclass_confusion_matrix

from phototype.skin.phototypes import tone_order

# A smaller group's accuracy is mostly noise, so it does not choose the checkpoint if a larger one can.
_MIN_GROUP = 10


def validation_figures(scores: Tensor, rows: pd.DataFrame) -> dict[str, float]:
    """`rows` are those of `validation_rows`, in the order of `scores`."""
    targets, main = torch.tensor(rows["target"].to_numpy()), torch.tensor(rows["main"].to_numpy())
    figures = {f"val_{name}": value for name, value in _accuracies(scores[main], targets[main]).items()}
    probabilities, present = scores[main].softmax(1), targets[main].unique().tolist()
    areas = [binary_auroc(probabilities[:, target], targets[main] == target) for target in present if len(present) > 1]
    figures["val_auroc"] = torch.stack(areas).mean().item() if areas else math.nan
    figures["val_loss"] = torch.nn.functional.cross_entropy(scores[main], targets[main]).item()

    # Groups come from the whole table, by name: torchmetrics' own group metrics renumber them in each batch.
    groups = rows[rows["phototype"] != ""].groupby(["phototype_source", "phototype"]).groups
    candidates = []
    for source, tone in sorted(groups, key=lambda key: (key[0], tone_order(key[1]))):
        members = groups[source, tone].tolist()
        accuracies = _accuracies(scores[members], targets[members])
        figures |= {f"val_{name}/{source}/{tone}": value for name, value in accuracies.items()}
        candidates.append((len(members) < _MIN_GROUP, accuracies["balanced_accuracy"]))
    figures["val_worst_group"] = min(candidates)[1] if candidates else figures["val_balanced_accuracy"]
    return figures


def _accuracies(scores: Tensor, targets: Tensor) -> dict[str, float]:
    confusion = multiclass_confusion_matrix(scores.argmax(1), targets, scores.shape[1])
    # A class that the group lacks has no recall (0/0), which is not a recall of 0.
    recalls = confusion.diag() / confusion.sum(1)
    return {
        "accuracy": (confusion.trace() / confusion.sum()).item(),
        "balanced_accuracy": recalls.nanmean().item(),
    }

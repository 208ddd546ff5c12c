"""Facial models: finding the face, and turning their answers into a skin report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from phototype.errors import PhototypeError
from phototype.images import shrink_to
from phototype.serve.messages import Answer
from phototype.tables import booleans, column_key, errors_naming, numbers, read_table, refuse_cells

_DETECTION_SIDE = 240
_MARGIN = 0.12
_DEGREES = ("mild", "moderate", "marked")


class FaceFinder:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        small = cv2.cvtColor(shrink_to(pixels, _DETECTION_SIDE), cv2.COLOR_RGB2GRAY)
        # Equalised, so that a dark face against a bright wall keeps the contrast that the detector needs.
        faces = self._cascade.detectMultiScale(cv2.equalizeHist(small), 1.15, 3, minSize=(32, 32))
        if not len(faces):
            raise PhototypeError(
                "No face was found. Take another photo from the front, in even light, with your whole face in it."
            )
        left, top, side, _ = max(faces, key=lambda face: face[2]) * len(pixels) / len(small)
        rows, columns = (
            slice(max(0, round(start - _MARGIN * side)), round(start + (1 + _MARGIN) * side)) for start in (top, left)
        )
        return np.ascontiguousarray(pixels[rows, columns])


class Advice:
    """The editable table of conditions. A model is facial if what it detects is in the table."""

    def __init__(self, path: Path | None) -> None:
        path = path or Path(__file__).with_name("advice.csv")
        required, optional = ["condition", "weight", "advice"], ["also_called", "desirable"]
        table = read_table(path, required, optional).reindex(columns=required + optional, fill_value="")
        self._rows: dict[str, dict[str, Any]] = {}
        with errors_naming(path):
            weights = numbers(table["weight"])
            refuse_cells(table["weight"], ~(weights > 0), "a number above 0")
            table = table.assign(weight=weights, desirable=booleans(table["desirable"]).fillna(False))
            for line, row in table.to_dict("index").items():
                for name in filter(None, map(column_key, (row["condition"], *row["also_called"].split("|")))):
                    if self._rows.setdefault(name, row) is not row:
                        raise PhototypeError(f"Line {line} has '{name}', as an earlier line does. Keep one.")

    def is_facial(self, positive: str) -> bool:
        return column_key(positive) in self._rows

    def report(self, answers: Sequence[Answer]) -> dict[str, Any]:
        """Each condition's probability and degree, and a weighted score from 0 to 100, where 100 is best."""
        conditions, goodness, weights = [], [], []
        for answer in answers:
            row, probability, threshold = (
                self._rows[column_key(answer.positive)],
                answer.positive_score or 0,
                answer.threshold or 0,
            )
            found = probability >= threshold
            # The degree is how far the probability lies past the model's threshold, in thirds.
            degree = (
                _DEGREES[min(2, int(3 * (probability - threshold) / max(1 - threshold, 1e-9)))] if found else "none"
            )
            conditions.append(
                {
                    "condition": row["condition"],
                    "probability": probability,
                    "degree": ("yes" if found else "no") if row["desirable"] else degree,
                    "advice": row["advice"] if found else "",
                }
            )
            goodness.append(probability if row["desirable"] else 1 - probability)
            weights.append(row["weight"])
        return {"conditions": conditions, "score": round(100 * float(np.average(goodness, weights=weights)))}

"""What was true and what the model said, from whichever columns a table has."""

from typing import Any

import numpy as np
import pandas as pd

from phototype.audit.settings import CompareSettings
from phototype.data.labels import BINARY_CLASSES, is_malignant, positive_of_two
from phototype.data.tasks import find_label
from phototype.errors import PhototypeError, some_of
from phototype.tables import (
    find_column,
    is_blank,
    numbers,
    refuse_cells,
    true_or_false,
    unify_case,
    whole_numbers,
)

MAX_CLASSES = 500


def read_outcomes(
    table: pd.DataFrame, settings: CompareSettings, notes: list[str]
) -> tuple[pd.DataFrame, tuple[str, ...], str]:
    """The outcomes, the classes, and the name of what is positive.

    The columns are truth and predicted (places among the classes), correct, positive and flagged (booleans),
    score (the positive probability) and confidence (the predicted class's). The last two may be NaN.
    """
    labels, predicted, probabilities = _labels_and_answers(table, settings)
    known = sorted({*labels.unique(), *(() if predicted is None else predicted.unique()), *probabilities})
    if len(known) > MAX_CLASSES:
        raise PhototypeError(
            f"There are {len(known):,} classes, over the limit of {MAX_CLASSES}. Are some of them scores?"
        )
    answers = set(probabilities) | set(() if predicted is None else predicted.unique())
    name, positives, truly = _positives(table, labels, known, settings)
    if settings.positive and answers <= set(BINARY_CLASSES):
        positives.add("malignant")
    score, threshold = _score_and_threshold(table, probabilities, name, positives, settings)
    if predicted is None and score is None:
        raise PhototypeError(
            "There is no 'prediction' column, and no probability of a positive class. "
            "Name them with --prediction-column, or --score-column and --positive."
        )
    if predicted is not None and threshold is None:
        flagged = predicted.isin(positives)
    else:
        flagged = score >= (0.5 if threshold is None else threshold)

    lacks, strangers = sorted(set(labels.unique()) - answers), answers.isdisjoint(labels.unique())
    # A class that was merely never predicted is not one that the model lacks.
    surely_lacks = bool(lacks) and (len(probabilities) > 1 or answers <= set(BINARY_CLASSES) or strangers)
    binary = predicted is None or settings.task == "binary"
    binary |= settings.task == "auto" and bool(name) and (len(known) == 2 or surely_lacks)
    if binary and not name:
        raise PhototypeError("It is not known which labels are positive. Name them with --positive.")
    if predicted is not None and strangers and len(known) > 2 and not (binary and answers & positives):
        raise PhototypeError(
            f"The labels ({some_of(lacks)}) and the predictions ({some_of(sorted(answers))}) share no name. "
            "Spell them alike, or name the positive ones of both with --positive."
        )

    classes, confidence = tuple(known), np.full(len(table), np.nan)
    if binary:
        truth, answer = truly.to_numpy(int), flagged.to_numpy(int)
        if len(known) == 2 and len(positives & set(known)) == 1:
            classes = tuple(sorted(known, key=positives.__contains__))
        else:
            classes = BINARY_CLASSES if name == "malignant" else ("other", name)
            why = f", since the model lacks {some_of(lacks)}" if lacks and answers else ""
            notes.append(f"Scored as {name} against the rest{why}.")
    else:
        truth, answer = (pd.Index(classes).get_indexer(column) for column in (labels, predicted))
        for label, values in probabilities.items():
            confidence = np.where(answer == classes.index(label), values, confidence)
        if surely_lacks:
            notes.append(f"The model has no class for {some_of(map(repr, lacks))}, so those rows count as errors.")
        if not name:
            notes.append("There is no sensitivity or AUROC, since no label is known to be positive (see --positive).")
    outcomes = pd.DataFrame({"positive": truly, "flagged": flagged, "truth": truth, "predicted": answer})
    outcomes = outcomes.assign(correct=truth == answer, score=np.nan if score is None else score, confidence=confidence)
    return outcomes, classes, name


def _score_and_threshold(
    table: pd.DataFrame, probabilities: dict[str, pd.Series], name: str, positives: set[str], settings: CompareSettings
) -> tuple[Any, Any]:
    """The positive probability and its cut. Either may be None."""
    score = threshold = None
    # The model's own score and threshold hold only for its own idea of positive.
    same_idea = not settings.positive or _only_value(table, "positive_class") == name
    if settings.score_column or ("positive_score" in table and same_idea):
        score = _probability(table[find_column(table, settings.score_column or "positive_score")])
    elif scored := [label for label in probabilities if label in positives]:
        score = np.clip(sum(probabilities[label] for label in scored), 0, 1)
    if "threshold" in table and score is not None and (same_idea or "positive_class" not in table):
        threshold = _probability(table["threshold"])
    if settings.threshold is not None and score is None:
        raise PhototypeError("--threshold needs probabilities. Give p_<class> columns, or --score-column.")
    return score, threshold if settings.threshold is None else settings.threshold


def _labels_and_answers(
    table: pd.DataFrame, settings: CompareSettings
) -> tuple[pd.Series, pd.Series | None, dict[str, pd.Series]]:
    """True labels, predicted labels and each class's probabilities, with one spelling for each class."""
    labels, predicted = whole_numbers(table[find_column(table, settings.label_column)]), None
    if settings.prediction_column or "prediction" in table:
        predicted = whole_numbers(table[find_column(table, settings.prediction_column or "prediction")])
        refuse_cells(predicted, is_blank(predicted), "the predicted label")
    labels = unify_case(labels)
    spelling = {label.lower(): label for label in labels.unique()}
    if predicted is not None:
        predicted = predicted.map({text: spelling.setdefault(text.lower(), text) for text in predicted.unique()})
    probabilities = {
        spelling.get(column[2:].lower(), column[2:]): _probability(table[column])
        for column in table
        if column[:2].lower() in ("p_", "p ") and (column[2:].lower() in spelling or _holds_fractions(table[column]))
    }
    if predicted is None and len(probabilities) > 1 and not settings.score_column:
        predicted = pd.DataFrame(probabilities).idxmax(axis=1).astype("str")
    return labels, predicted, probabilities


def _positives(
    table: pd.DataFrame, labels: pd.Series, known: list[str], settings: CompareSettings
) -> tuple[str, set[str], pd.Series]:
    """The name of what is positive, the classes that are, and whether each row truly is."""
    stated = _only_value(table, "positive_class")
    named = [find_label(label, known) for label in settings.positive] or [
        label for label in known if label == stated != "malignant"
    ]
    if not named:
        flags = pd.DataFrame(
            {"label": labels, "malignant": true_or_false(table["malignant"]) if "malignant" in table else ""}
        )
        truly, classes = is_malignant(flags), is_malignant(pd.DataFrame({"label": known}, dtype="str"))
        positives = {*labels[truly == "true"].unique(), *np.array(known)[classes == "true"].tolist()}
        if positives and (truly != "").all():
            return "malignant", positives, truly == "true"
        if stated == "malignant":
            raise PhototypeError(
                f"It is not known whether {some_of(labels[truly == ''].unique())} are malignant. "
                "Name all the malignant labels and classes with --positive."
            )
        named = [found] if (found := positive_of_two(known)) else []
    return " or ".join(named), set(named), labels.isin(named)


def _only_value(table: pd.DataFrame, column: str) -> str:
    return table[column].iloc[0] if column in table else ""


def _holds_fractions(column: pd.Series) -> bool:
    """Tells a class that no row has (p_df) from a column that only looks like one (p_id)."""
    return bool(column.head(100).str.fullmatch(r"0?[.,]\d+|0|1([.,]0*)?|[\d.,]+[eE]-\d+|[\d.,]+ ?%").all())


def _probability(column: pd.Series) -> pd.Series:
    values = numbers(column)
    refuse_cells(column, ~values.between(-1e-6, 1 + 1e-6), "a probability from 0 to 1")
    return values.clip(0, 1)

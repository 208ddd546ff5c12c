"""Which column of anyone's table is the image, the label, the patient, the tone and so on. Every command asks here."""

from collections.abc import Collection

import pandas as pd

from phototype.data.labels import label_keys
from phototype.data.settings import ColumnSettings
from phototype.errors import PhototypeError
from phototype.skin.phototypes import parse_phototype
from phototype.skin.scales import FITZPATRICK, ToneScale, scale_of
from phototype.tables import bare_name, find_column, is_blank, whole_numbers

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}

# Each role's names, in ranks. A column of an earlier rank wins; two of one rank must agree.
_RANKS = {
    "image": (
        "image",
        "image_path img_path file_path path",
        "file_name file image_file image_filename img img_file ddi_file photo picture",
        "image_name img_name image_id img_id isic_id photo_id",
    ),
    "mask": ("mask", "mask_path mask_file segmentation_path"),
    "label": (
        "label",
        "true_label truth ground_truth y_true gt actual",
        "dx diagnosis diagnostic disease condition",
        "class class_name target category labels",
    ),
    "diagnosis": ("original_label", "dx", "diagnosis", "diagnostic", "disease", "condition"),
    "group": ("group",),
    "patient": (
        *("patient_id", "patient", "pat_id", "pid", "mrn", "patient_number", "patient_no", "patient_code"),
        *("subject_id", "subject", "participant_id", "participant", "person_id", "person", "patient_name"),
    ),
    "lesion": ("lesion_id", "case_id"),
    "row": ("id", "sample_id", "record_id", "uuid", "uid", "md5hash", "ddi_id", "case", "name", "url"),
    "phototype": (
        "phototype",
        "fitzpatrick fitspatrick fitz fst fitzpatrick_scale fitzpatrick_type fitzpatrick_skin_type "
        "fitzpatrick_phototype skin_phototype",
        "skin_type skin_tone",
    ),
    "split": ("split", "data_split partition subset set"),
    "prediction": ("prediction", "predicted predicted_label predicted_class pred pred_label y_pred predictions"),
}
# Names that often mean something else, which count only if their cells fit the role.
_DOUBTFUL = {"skintype", "skintone", "partition", "subset", "set", "datasplit"}
_OPTIONS = ("image", "label", "group", "phototype", "split", "prediction")


def column_hints(settings: ColumnSettings) -> list[str]:
    """The names by which a table's header is told from its title, and its sheet from the others."""
    return [*(name for ranks in _RANKS.values() for rank in ranks for name in rank.split()), *settings.named().values()]


def find_role(table: pd.DataFrame, role: str, named: str | None = None, *, other_than: Collection[str] = ()) -> str:
    """The column that plays `role`: the one `named`, else the one with a usual name, else "".

    An empty column gives way to one that is filled.
    """
    if named:
        return find_column(table, named)
    empty = ""
    for rank in _RANKS[role]:
        names = {bare_name(name) for name in rank.split()}
        found = [column for column in table if bare_name(column) in names and column not in other_than]
        filled = [column for column in found if not is_blank(table[column]).all()]
        # Phototype's own tables have every role's column, and must open whatever else they carry along.
        filled = [name for name in filled if not (empty or bare_name(name) in _DOUBTFUL) or _fits(table[name], role)]
        if any(not label_keys(table[other]).equals(label_keys(table[filled[0]])) for other in filled[1:]):
            if empty:
                return empty
            advice = f"Choose with --{role}-column." if role in _OPTIONS else "Rename one."
            raise PhototypeError(f"The columns {' and '.join(filled)} could each be the {role}, and differ. {advice}")
        if filled:
            return filled[0]
        empty = empty or next((name for name in found if name == role), "")
    return empty


def column_called(table: pd.DataFrame, name: str) -> str:
    """The column that a user means by `name`, which may be that of its role, as "label" is for a column called dx."""
    is_role = name.lower() in _OPTIONS and bare_name(name) not in map(bare_name, table.columns)
    return (is_role and find_role(table, name.lower())) or find_column(table, name)


def _fits(column: pd.Series, role: str) -> bool:
    values = column[~is_blank(column)].unique().tolist()
    if role == "phototype":
        return scale_of(str(column.name), values) is FITZPATRICK and None not in map(parse_phototype, values)
    return role != "split" or {value.lower() for value in values} <= set(SPLIT_SPELLINGS)


def optional_column(table: pd.DataFrame, name: str) -> pd.Series:
    """A column with "" in each blank cell, or in every cell if the table lacks it."""
    return table[name].mask(is_blank(table[name]), "") if name in table else pd.Series("", table.index, dtype="str")


def tone_scale(column: pd.Series) -> ToneScale | None:
    """The scale of skin tone that a column is on, if it looks like one."""
    return scale_of(str(column.name), column.unique()[:200].tolist())


def id_columns(table: pd.DataFrame, named: str | None = None, *, other_than: Collection[str] = ()) -> list[str]:
    """The filled columns that say whose image a row is, widest first: the group, the patient, the lesion."""
    if named:
        return [find_column(table, named)]
    found = (find_role(table, role, other_than=other_than) for role in ("group", "patient", "lesion"))
    return [column for column in found if column and (ids(table[column]) != "").any()]


def ids(column: pd.Series) -> pd.Series:
    """A column of ids, with "" for each way of writing that there is none."""
    return column.mask(is_blank(column) | column.str.lower().isin(("unknown", "none", "missing", "?", "-", "-1")), "")


def id_keys(column: pd.Series) -> pd.Series:
    """What the spellings of one id share: 007, 7 and 7.0 are one patient, as are P07 and p7."""
    return whole_numbers(ids(column)).str.lower().str.replace(r"^(\D*)0+(\d+)$", r"\1\2", regex=True)


def first_ids(table: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Each row's id from the first of `columns` that has one. A row with only a lesion gets its patient."""
    found = pd.Series("", table.index, dtype="str")
    for column in columns:
        own, lacking = ids(table[column]), found == ""
        if not lacking.any():
            break
        if not lacking.all():
            keys = id_keys(own)
            owners = found[~lacking & (keys != "")].groupby(keys).first()
            own = keys.map(owners).fillna(own).astype("str")
        found = found.mask(lacking, own)
    return found


def describe_columns(label: str, classes: list[str], patient: list[str], tone: str) -> str:
    """The line in which a command says what it took a table's columns for."""
    shown = ", ".join(classes[:12]) + (f" and {len(classes) - 12:,} more" if len(classes) > 12 else "")
    return (
        f"Label: {label or 'none'}. Patient: {', else '.join(patient) or 'none'}. Tone: {tone or 'none'}. "
        f"Classes: {shown or 'none'}."
    )

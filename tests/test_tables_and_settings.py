import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phototype import tables
from phototype.cli import _COMMANDS
from phototype.errors import PhototypeError, require_extra
from phototype.serve import ServeSettings
from phototype.serve.edge.face import Advice
from phototype.stylize import StylizeSettings
from phototype.tables import numbers, read_table, write_table

CLEAN = "image,label,score\nJosé.jpg,mel,0.5\nb.jpg,nv,0.25\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("0.", "0,").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("cp1252"),
        CLEAN.replace("image,label", "Image , LABEL").replace(",mel", ",  mel ").encode(),
        ("Export of 3 May\n\n" + CLEAN.replace("\nb", "\n\n,,\nb") + "\n").encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("0.5", "50%").encode(),
        CLEAN.replace("\nb", "\nimage,label,score\nb").encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved)
    table = read_table(tmp_path / "t.csv", ["image"], ["label"])
    assert table[["image", "label"]].to_numpy().tolist() == [["José.jpg", "mel"], ["b.jpg", "nv"]]
    assert numbers(table["score"]).tolist() == [0.5, 0.25]


@pytest.mark.parametrize("name", ["滨冀光皑", "Нуви", "µé"])
def test_a_little_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    (tmp_path / "t.csv").write_text(CLEAN.replace("José", name), "utf-8")
    assert read_table(tmp_path / "t.csv")["image"].iloc[0] == f"{name}.jpg"


def test_excel_with_a_title_and_long_ids(tmp_path):
    rows = [["Cases", None], [None, None], ["Image", "case_id"], ["a.jpg", "-1000600354148496558"]]
    pd.DataFrame(rows).to_excel(tmp_path / "t.xlsx", header=False, index=False)
    assert read_table(tmp_path / "t.xlsx", ["image"]).to_numpy().tolist() == [rows[-1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("imgae,label\na,b\n", "Did you mean 'imgae'"),
        ("image,Image\na,b\n", "two columns"),
        ("image,score\na.jpg,0,5\n", "line 2, has more cells"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(PhototypeError, match=cause):
        read_table(tmp_path / "t.csv", ["image"])


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    (tmp_path / "t.csv").write_text("image\n" + "a.jpg\n" * 20)
    with pytest.raises(PhototypeError, match="limit of 10 rows"):
        read_table(tmp_path / "t.csv")


@given(st.lists(st.text("=+-@'\",;1.aé \n", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_any_text_survives_writing_and_reading(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(pd.DataFrame({"image": "a.jpg", "label": labels}), path)
    assert read_table(path, ["image", "label"])["label"].tolist() == labels


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    write_table(pd.DataFrame({"=x": ["=1+1", "@cmd", "-1+2", "-1.5", "-2e-05"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=x", "'=1+1", "'@cmd", "'-1+2", "-1.5", "-2e-05"]


def test_settings_as_people_type_them(tmp_path):
    text = "Method: Pigment\r\nlearning-rate: 1e-3\r\nphototypes: I, 6\r\nreferences: skin\\dark\r\nsteps: 9\r\n"
    (tmp_path / "s.yaml").write_bytes(text.encode("utf-8-sig"))
    settings = StylizeSettings.load(tmp_path / "s.yaml", steps=4)
    assert (settings.method, settings.learning_rate, settings.steps) == ("pigment", 0.001, 4)
    assert list(settings.tones()) == ["I", "VI"]
    assert settings.references == tmp_path / "skin" / "dark"
    assert StylizeSettings.load(settings.save(tmp_path / "out")) == settings


def test_every_path_in_a_file_of_settings_starts_at_its_folder(tmp_path):
    (tmp_path / "s.yaml").write_text("model: [runs/a, runs/b]\nstate: kept\nadvice: advice.csv\n")
    settings = ServeSettings.load(tmp_path / "s.yaml")
    assert (*settings.model, settings.state, settings.advice) == tuple(
        tmp_path / name for name in ("runs/a", "runs/b", "kept", "advice.csv")
    )
    assert ServeSettings.load(settings.save(tmp_path / "elsewhere")) == settings


def test_a_condition_on_two_lines_of_advice_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("condition;also called;weight;advice\nacne;Acne|spots;1;x\nSpots;;2,5;y\n")
    with pytest.raises(PhototypeError, match=r"a\.csv: Line 3 has 'spots'"):
        Advice(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stesp: 3", "Did you mean 'steps'"),
        ("steps: 0", "'steps' is 0"),
        ("alpha: 0,5", "'alpha' is '0,5'"),
        ("steps: 3\nSteps: 4", "line 2 is given twice"),
        ("- steps", "name: value"),
        ("steps: [", "not valid YAML"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(PhototypeError, match=cause):
        StylizeSettings.load(tmp_path / "s.yaml")


def test_a_misspelt_option_or_preset_gets_the_nearest_name(run):
    assert "Did you mean '--epochs'" in run("train", "x", "--epoch", "3", status=2)
    assert "Did you mean 'paper'" in run("stylize", "x", "--config", "papre", status=2)


def test_help_loads_no_heavy_library():
    code = f"""
import contextlib, sys
from phototype.cli import main
for command in {list(_COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print("loaded:", [name for name in ("torch", "pandas", "numpy", "fastapi") if name in sys.modules])
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.count("usage:") == len(_COMMANDS)
    assert printed.endswith("loaded: []\n")


def test_a_missing_extra_gives_a_command_that_works_anywhere():
    with pytest.raises(PhototypeError, match=r"'serve' extra.*python.* -m pip install absent_package$"):
        require_extra("serve", "json", "absent_package")

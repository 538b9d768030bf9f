import re
from pathlib import Path

import pytest

from fedsweep.errors import InputError
from fedsweep_analysis import check_report, report
from fedsweep_analysis.entries import read_section

ENTRIES = {"accuracy": {"table": {"rows": "method"}}, "tests": {"compare": {"method": "a"}}, "curves": {"plot": None}}


def test_declared_entries_in_every_format(make_folder, seeds):
    folder = make_folder(*seeds("a", [60, 63]), *seeds("<script>", [50, 51]), report=ENTRIES)
    made = report(folder)
    assert made.page == folder / "report" / "index.html"
    assert list(made.tables["accuracy"]["mean"]) == [61.5, 50.5]
    assert {path.name for path in made.page.parent.rglob("*.*")} == {
        *(f"{name}.{suffix}" for name in ("accuracy", "tests") for suffix in ("txt", "md", "tex", "csv")),
        *("curves.pdf", "curves.svg", "curves.png", "index.html", "report.tex"),
    }
    page = made.page.read_text("utf-8")
    assert "<b>61.50 ± 2.12</b>" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"#][^"]*)"', page)} == {"data:"}


def test_the_default_report_suits_the_results(study, make_log, tmp_path):
    made = report(study)
    assert list(made.tables) == ["accuracy", "worst-case", "tests"]
    assert list(made.figures) == ["curves", "heatmap", "communication", "rule-shares", "rule-timeline", "labels"]
    made = report(make_log("method,seed,round,test_accuracy\na,0,1,50\n"), out=tmp_path / "log")
    assert [*made.tables, *made.figures] == ["accuracy", "curves"]


def test_a_sweep_that_is_still_running(make_folder, seeds):
    pending = [*seeds("a", [[]], status="pending"), *seeds("b", [[]], status="pending")]
    page = report(make_folder(*pending, report=ENTRIES)).page.read_text("utf-8")
    assert "Of 2 trials: 2 pending." in page
    assert "Not made: none of these trials has a value for test_accuracy so far" in page


def test_a_faulty_entry_is_an_error_that_spares_the_others_and_leaves_no_stale_file(study, tmp_path):
    report(study, out=tmp_path, entries={"first": {"table": {}}})
    with pytest.raises(InputError, match=r"report\.first: .*unknown attack 'ipm'"):
        report(study, out=tmp_path, entries={"first": {"table": {"where": {"attack": "ipm"}}}, "second": {"table": {}}})
    assert {path.stem for path in (tmp_path / "tables").iterdir()} == {"second"}


def test_the_entries_of_several_folders_are_all_made(make_folder, seeds, tmp_path):
    first = make_folder(*seeds("a", [60]), name="first", report={"main": {"table": {}}})
    second = make_folder(*seeds("b", [50]), name="second", report={"main": {"table": {"cols": "method"}}})
    made = report([first, second], out=tmp_path / "both")
    assert {name: list(frame["mean"]) for name, frame in made.tables.items()} == {"main": [60, 50], "main-2": [60, 50]}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ([], "report: expected a mapping"),
        ({"../x": {"table": {}}}, r"report\.\.\./x: this names files"),
        ({"x": "table"}, r"report\.x: expected one of table, compare, plot"),
        ({"x": {"tabel": {}}}, r"report\.x\.tabel: .*did you mean 'table'"),
        ({"x": {"table": {"row": "method"}}}, r"report\.x\.table\.row: .*did you mean 'rows'"),
        ({"x": {"table": {"metric": "acc"}}}, r"report\.x\.table\.metric: unknown metric 'acc'"),
        ({"x": {"table": {"metric": "rounds_to_target"}}}, r"report\.x\.table: .*needs the option `target`"),
        ({"x": {"table": {"target": 0.6}}}, r"report\.x\.table\.target: .*in percent"),
        (
            {"x": {"table": {"where": {"attack": {"name": "ipm"}}}}},
            r"report\.x\.table\.where\.attack: expected a label",
        ),
        ({"x": {"table": {"last": 0}}}, r"report\.x\.table\.last: .*got 0"),
        ({"x": {"compare": {}}}, r"report\.x\.compare: say what to compare"),
        ({"x": {"plot": {"kind": "labels", "by": "seed"}}}, r"report\.x\.plot: .*does not read the option `by`"),
    ],
)
def test_check_report_names_the_key(section, message):
    with pytest.raises(InputError, match=f"^{message}"):
        check_report(section)


@pytest.mark.parametrize("name", ["quickstart", "afl", "fedstrategist", "full"])
def test_the_shipped_sweeps_declare_valid_reports(name):
    check_report(read_section(Path(__file__).parents[2] / "sweeps" / f"{name}.yaml"))

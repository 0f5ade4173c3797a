"""docs/walkthrough.md leads from a failed check to a passed one."""

import re
from pathlib import Path

from tensorhop_app.resources import models_dir
from tests.support.command import tensorhop

PAGE = (Path(__file__).parents[2] / "docs" / "walkthrough.md").read_text()


def test_the_edit_on_the_page_is_the_printed_one_and_makes_the_check_pass(runs):
    before, after = (runs.replay("walkthrough", f"walkthrough_{side}") for side in ("before", "after"))
    (finding,) = (finding for finding in before.findings if finding["model"] == "crop_model_code")
    assert finding["edits"] and all(edit["after"] in PAGE for edit in finding["edits"])
    gate = ("--model", "pipeline_model_code", "--max-round-trips", 0)
    broken, passed = (tensorhop("check", side.path, *gate) for side in (before, after))
    assert (broken.returncode, passed.returncode) == (1, 0)
    assert "crop_model_code" in broken.stdout and "cpu_step" not in broken.stdout
    compared = tensorhop("compare", before.path, after.path, "--json").json
    assert ([fixed["id"] for fixed in compared["fixed"]], compared["new"]) == ([finding["id"]], [])


def test_the_lines_that_the_page_replaces_are_in_the_search_models():
    edits = re.findall(r"In `my-models/([^`]+)`.*?```diff\n(.*?)```", PAGE, re.DOTALL)
    assert len(edits) == 3
    for file, diff in edits:
        old = re.findall(r"^- (.*)", diff, re.MULTILINE)
        assert old and set(old) <= {line.strip() for line in (models_dir() / file).read_text().splitlines()}, file

"""The examples in docs/python.md run, and do what the page says."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/python.md"


@pytest.mark.filterwarnings("error")
def test_the_examples_run_as_one_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), names)
    assert list(names["model"].predict(names["X_test"])[:2]) == ["barolo", "barbera"]
    assert names["model"].max_depth == names["search"].best_params_["max_depth"]
    assert names["regressor"].score(names["features"], names["alcohol"]) > 0.9
    assert names["result"].predictions.shape == (len(names["X_train"]), 3)

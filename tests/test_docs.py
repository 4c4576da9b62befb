"""The code in the README, the docs and the examples runs."""

import os
import re
from pathlib import Path

import pytest

from support import run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HEADLESS = os.environ | {"MPLBACKEND": "agg", "MLFLOW_DISABLE_TELEMETRY": "true"}


def code_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(page)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    code = code_in(page)
    if "torch" in code:
        pytest.importorskip("torch")
    (tmp_path / "page.py").write_text(code, "utf-8")
    runner = "import runpy; runpy.run_path('page.py', run_name='__main__'); print('finished')"
    # MLflow warns about its own classes as it is imported.
    filters = "error::UserWarning,error::RuntimeWarning,ignore:::mlflow.types.type_hints"
    strict = HEADLESS | {"PYTHONWARNINGS": filters}
    assert run_python(runner, cwd=tmp_path, env=strict).endswith("finished\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [
        ("digits", r"([\d.]+)%", 96, 100),
        ("regression", r"([\d.]+)% of", 87, 93),
        ("binary", r"([\d.]+)%", 93, 100),
        ("multiclass", r"([\d.]+)%", 97, 100),
        ("table", r"interval: ([\d.]+)%", 85, 95),
        ("importance", r"district: +([\d.]+)", 300, 700),
        ("surrogate", r"lands ([\d.]+) m", 29.7, 30.3),
    ],
)
def test_an_example_reaches_its_result(name, pattern, low, high, tmp_path):
    runner = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    printed = run_python(runner, ROOT / "examples" / f"{name}.py", cwd=tmp_path, env=HEADLESS)
    assert low <= float(re.search(pattern, printed)[1]) <= high

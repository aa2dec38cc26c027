import re

import pytest

from boxlab.cli import demo


@pytest.mark.pymc
@pytest.mark.operon
@pytest.mark.slow
def test_the_demo_compares_four_agents_and_models_a_real_table(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOXLAB_PYSR", "no-such-python")
    monkeypatch.setattr(demo, "_RUN", ["envs=death_process_direct", "exp.num_experiments=[2,3]"])
    result = command("demo")
    assert result.code == 0
    assert "[4/4]" in result.err
    loop, _, rest = result.out.partition("Error, by the number of experiments")
    assert re.findall(r"(?m)^ (\d) +[\d.e-]+ +\d+ *(infected ~)?", loop) == [
        ("1", ""),
        ("2", "infected ~"),
        ("3", "infected ~"),
    ]
    scores = rest.partition("death_process_direct")[2].splitlines()[1:]
    rows = [line.split()[0] for line in scores if line.startswith(" ") and line.strip()]
    assert rows[:5] == ["agent", "oracle*", "random*", "apprentice", "operon"]
    assert result.out.count("The baseline is Operon.") == 1
    assert "95% interval" in rest
    assert "with pm.Model()" in result.out
    assert "Formula from operon" in result.out
    (page,) = tmp_path.glob("runs/demo-*/report.html")
    assert result.out.splitlines()[-1] == f"Open {page.as_uri()}"
    assert "apprentice − random*" in page.read_text()

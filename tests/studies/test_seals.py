import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from examinees import overrides

import boxlab.envs
from boxlab.suites.studies import seal as seals
from boxlab.suites.studies.seal import read_seal

ROOT = Path(__file__).parents[2]
OWN_LAB = ROOT / "tests/runs/own_lab"


@pytest.fixture
def framework(tmp_path):
    ours = Path(boxlab.envs.__file__).with_name("frameworks")
    return shutil.copytree(ours / "13_chimes", tmp_path / "chimes")


@pytest.fixture
def sealed(command, server, write_study, framework):
    study = write_study([*overrides(server, None), "envs.frameworks=../chimes"])
    (study / "data.csv").write_text("x\n1\n")
    assert command("study", "seal", study).code == 0
    return study


def append(path, text="# more\n"):
    with path.open("a") as file:
        file.write(text)


def test_whatever_is_changed_added_or_removed_is_named(command, server, sealed, framework):
    append(sealed / "study.yaml")
    append(sealed / "notes.md")
    (sealed / "data.csv").unlink()
    append(framework / "ideal_induction.md")
    append(framework / "structural_criteria.md")
    result = command("study", "verify", sealed.parent)
    faults = ["study.yaml was changed", "notes.md was added", "data.csv was removed"]
    faults += ["ideal_induction.md was changed", "structural_criteria.md was added"]
    assert (result.code, [fault for fault in faults if fault not in result.out]) == (1, [])
    for verb in ("run", "report", "seal"):
        refused = command("study", verb, sealed)
        assert (refused.code, "notes.md was added" in refused.err) == (2, True)
    assert server.requests == []


def test_a_seal_covers_our_prompts_and_the_composed_config(command, sealed, monkeypatch):
    refused = command("study", "run", sealed, "llms.temperature=1")
    assert "llms.temperature was changed from 0.0 to 1.0" in refused.err
    assert command("study", "run", sealed, "llms.timeout=30").code == 0
    real = seals.file_digest
    monkeypatch.setattr(seals, "file_digest", lambda p: "" if p.stem == "judge_meta" else real(p))
    assert "goals:templates/judge_meta.jinja was changed" in command("study", "verify", sealed).out
    assert command("study", "run", sealed).code == 2


def test_a_windows_checkout_elsewhere_keeps_its_seal(command, sealed, tmp_path_factory):
    copy = shutil.copytree(sealed.parent, tmp_path_factory.mktemp("other") / "checkout")
    for path in filter(Path.is_file, copy.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (copy / sealed.name / "Thumbs.db").touch()
    assert command("study", "verify", copy / sealed.name / "data.csv").code == 0
    assert command("study", "run", copy / sealed.name).code == 0


def test_line_ends_count_in_binary_files_alone(tmp_path):
    def digest(content):
        (tmp_path / "file").write_bytes(content)
        return seals.file_digest(tmp_path / "file")

    long = b"x" * (2**20 - 1)
    assert digest(long + b"\r\ny") == digest(long + b"\ny")
    assert digest(b"\0\r\n") != digest(b"\0\n")


def test_a_missing_or_edited_seal_fails(command, sealed):
    content = json.loads((sealed / "seal.json").read_text())
    (sealed / "seal.json").write_text(json.dumps(content | {"time": "2001-01-01"}))
    assert "seal.json was changed" in command("study", "verify", sealed).out
    (sealed / "seal.json").unlink()
    result = command("study", "verify", sealed, "--json")
    assert (result.code, "study.yaml is not sealed" in result.json["seals"][0]["faults"][0]) == (
        1,
        True,
    )
    assert command("study", "run", sealed).code == 2


def test_a_change_after_the_run_is_a_declared_deviation(command, sealed):
    command("study", "run", sealed)
    append(sealed / "study.yaml")
    assert command("study", "seal", sealed, "--amend", "A slip.").code == 0
    report = command("study", "report", sealed, "--json").json
    assert "after 1 trial(s): study.yaml was changed. The reason given: A slip." in str(report)
    assert report["finished"] == 1
    (sealed / "seal.json").unlink()
    assert "already holds records" in command("study", "seal", sealed).err


def test_a_tag_commits_only_the_study_and_exposes_a_replaced_seal(command, sealed, monkeypatch):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=sealed.parent, text=True)

    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(sealed.parent / "no-config"))
    git("init", "--quiet")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.invalid")
    append(sealed.parent / "other.txt")
    git("add", "other.txt")
    made = command("study", "seal", sealed, "--tag", "--json").json
    assert made["tag"] == f"prereg-my-study-{made['digest'][:12]}"
    tagged = git("ls-tree", "-r", "--name-only", made["tag"]).splitlines()
    assert {"my study/seal.json", "my study/data.csv", "chimes/spec.yaml"} <= set(tagged)
    assert "other.txt" not in tagged
    (sealed / "data.csv").unlink()
    made = command("study", "seal", sealed, "--amend", "Not needed.", "--tag", "--json").json
    assert "data.csv" not in git("ls-tree", "-r", "--name-only", made["tag"])
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    monkeypatch.chdir(sealed.parent)
    assert command(*hook["entry"].split()[1:], *hook["args"]).code == 0
    (sealed / "seal.json").unlink()
    append(sealed / "study.yaml")
    command("study", "seal", sealed)
    assert "seal.json was replaced" in command(*hook["entry"].split()[1:], *hook["args"]).out
    assert "seal.json was replaced" in command("study", "run", sealed).err


def test_any_kind_of_run_can_be_sealed(command, write_study, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "coins", raising=False)
    run = "boxlab run envs=coin agents=flipper seed=1,2 exp.num_experiments=1 exp.regret=false"
    study = write_study(run, "mean(error where seed = 1) >= 0 and count(agent = flipper) = 2")
    shutil.copytree(OWN_LAB, study, dirs_exist_ok=True)
    assert command("study", "seal", study).code == 0
    assert command("study", "run", study).code == 0
    report = command("study", "report", study, "--json").json
    assert (report["predictions"][0]["after_audit"]["outcome"], report["cells"]) == ("confirmed", 0)
    append(study / "coins.py")
    assert "coins.py was changed" in command("study", "run", study).err
    del sys.modules["coins"]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("count(predicton = fail) > 1", "Did you mean 'prediction'"),
        ("count(prediction = failed) > 1", "Did you mean 'fail'"),
        ("count(induction = fail) > 1", "no judge will decide"),
        ("mean(error where model = pupl) > 1", "Did you mean 'pupil'"),
        ("mean(prediction) > 1", "is not a number"),
        ("__import__('os').getcwd()", "needs a number, 'count'"),
    ],
)
def test_a_slip_in_a_rule_is_not_sealed(command, server, write_study, rule, said):
    study = write_study([*overrides(server, None), "envs.frameworks=chimes"], rule)
    result = command("study", "seal", study)
    assert (result.code, said in result.err, (study / "seal.json").exists()) == (2, True, False)


def test_the_example_study_can_be_sealed(command, tmp_path):
    assert command("study", "new", tmp_path / "s").code == 0
    assert command("study", "new", tmp_path / "s").code == 2
    study = tmp_path / "s/study.yaml"
    study.write_text(study.read_text().replace("seed=1,2,3,4,5", "seed=1"))
    sealed = command("study", "seal", study, "--json").json
    assert (sealed["trials"], sealed["forecast"]["dollars"] > 0) == (3, True)


def test_a_study_of_challenges_seals_ours_and_a_tool_whatever_its_line_ends(
    command, server, write_study, monkeypatch
):
    monkeypatch.setattr("sys.path", sys.path.copy())
    run = ["envs=critpt", "envs.ids=cubic_box", "envs.tools=sealed_tool.look"]
    study = write_study([*run, f"llms.base_url={server.url}"], "count(solved) >= 1")
    tool = study / "sealed_tool.py"
    tool.write_text('def look(query):\n    """Looks."""\n')
    digest = command("study", "seal", study, "--json").json["digest"]
    assert "boxlab.envs:challenges/cubic_box.md" in (study / "seal.json").read_text()
    tool.write_bytes(tool.read_bytes().replace(b"\n", b"\r\n"))
    assert command("study", "seal", study, "--json").json["digest"] == digest
    del sys.modules["sealed_tool"]


def test_boxlab_in_the_studys_own_environment_is_sealed(tmp_path, monkeypatch):
    root = tmp_path / ".venv/boxlab"
    monkeypatch.setattr(seals, "_installed", lambda: {"boxlab": root})
    assert seals.name_of(root / "prompt.jinja", tmp_path) == "boxlab:prompt.jinja"


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_an_upgrade_excuses_changes_to_boxlab_alone(command, sealed, is_upgraded):
    seal, ours = read_seal(sealed), "boxlab.envs:physics.py"
    version = "0.0.1" if is_upgraded else seal.boxlab
    older = seal.model_copy(update={"files": seal.files | {ours: "0" * 64}, "boxlab": version})
    older.write(sealed)
    result = command("study", "verify", sealed)
    assert (result.code, ours in result.out) == (0 if is_upgraded else 1, True)
    assert command("study", "run", sealed).code == 2
    append(sealed / "data.csv")
    assert command("study", "verify", sealed).code == 1


def test_an_input_among_the_results_is_refused(command, server, write_study):
    study = write_study([*overrides(server, None)], inputs=["results/pilot.csv"])
    (study / "results").mkdir()
    (study / "results/pilot.csv").touch()
    assert "results/ is not sealed" in command("study", "seal", study).err

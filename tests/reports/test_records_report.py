import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from written_records import HOSTILE, call, episode, failed, hostile_episode, law, write

import boxlab
from boxlab.reports.comparison import written
from boxlab.reports.runs import exports


def one(frame, **wanted):
    (row,) = frame.loc[(frame[list(wanted)] == pd.Series(wanted)).all(axis=1)].itertuples()
    return row


def test_means_curves_and_pairs_are_those_of_the_records(tmp_path):
    write(tmp_path, *(episode("a", s, (9, s), (1, s)) for s in range(1, 7)))
    write(tmp_path, *(episode("random", s, (9, s + s % 2 + 1)) for s in range(2, 9)))
    found = boxlab.report(tmp_path)
    error = one(found.summary, agent="a", score="error")
    assert (error.n, error.mean, error.unit) == (6, 3.5, "seed")
    assert error.stderr == pytest.approx(pd.Series(range(1, 7)).sem())
    assert one(found.summary, agent="a", score="z").mean == pytest.approx((3.5 - 9) / 2)
    course = found.curves.query("agent == 'a' and score == 'eig'")
    assert course[["experiments", "mean"]].values.tolist() == [[0, 0], [1, 1], [2, 4.5]]
    assert one(found.curves, agent="a", score="error", experiments=2).low == pytest.approx(
        error.low
    )
    pair = one(found.pairs, score="error")
    assert (pair.agent, pair.versus, pair.n, pair.wins, pair.losses) == ("a", "random", 5, 5, 0)
    assert (pair.mean, pair.p_value) == pytest.approx((-1.4, 2 / 32))
    assert pair.high < 0 < error.high - one(found.summary, agent="random", score="error").low
    assert "a − random*" in str(found)
    assert "<img" in found._repr_html_()


def test_unlike_settings_are_neither_averaged_nor_paired(tmp_path):
    larger = {"env_name": "pond", "goal_name": "direct", "env_params": {"N": 50}}
    other_world, answers_once = episode("c"), episode("d")
    other_world[1]["truths"] = [77]
    answers_once[0]["config"]["exp"] |= {"num_experiments": [2], "regret": False}
    tuned = episode("a", errors=(9, 3), agents={"agent_name": "a", "depth": 2})
    imported = episode("gpt", agents={"agent_name": "boxinggym"})
    write(tmp_path, episode(), episode(errors=(9, 2), envs=larger), tuned, episode("b", gains=(1,)))
    write(tmp_path, other_world, answers_once, imported)
    found = boxlab.report(tmp_path)
    errors = found.summary.query("score == 'error'")
    assert (len(errors), set(errors.n)) == (7, {1})
    assert one(errors, agent="a", setting="budget=2 N=50").mean == 2
    paired = {frozenset(names) for names in found.pairs[["agent", "versus"]].values}
    assert set().union(*paired) == {"a", "a depth=2", "d"}
    assert len(paired) == 3


def test_failed_interrupted_and_damaged_episodes_pass_for_nothing(tmp_path):
    write(tmp_path, episode(), failed(episode(seed=2, regret=0)), episode(seed=3)[:-1])
    write(tmp_path, failed(episode("never")), episode("wild"), episode("wild", 2, (9, "inf")))
    torn = episode("torn")
    write(tmp_path, torn[:3] + torn[4:], episode("cut")[:-2] + torn[-1:])
    found = boxlab.report(tmp_path)
    regret = one(found.summary, agent="a", score="regret")
    assert (regret.finished, regret.failed, regret.n, regret.mean) == (1, 2, 1, 0.5)
    assert one(found.summary, agent="never").failed == 1
    scored = found.summary.groupby("agent").score.agg(set)
    assert scored["wild"] == scored["cut"] == {"eig", "regret"}
    assert scored["torn"] == {"error", "z"}
    for words in ("seed 2: failed. It broke.", "interrupted", "error is inf", "lost a line"):
        assert words in str(found)


def test_an_old_attempt_or_an_outdated_record_counts_once_but_is_paid_for(tmp_path):
    first, second = failed(episode(errors=(9, 100))), episode(errors=(9, 4))
    first.insert(2, call(0.5))
    second[2:2] = [call(0.5, replayed=True), call(0.25)]
    second[0]["time"] = "2026-02-01T00:00:00+00:00"
    write(tmp_path / "new", first + second)
    old = write(tmp_path / "old", episode(errors=(9, 50), code={"boxlab": "0.0.9"}))
    write(tmp_path / "old", episode(seed=2, code={"boxlab": "0.0.9"}))
    found = boxlab.report(tmp_path, tmp_path / "new")
    kept = one(found.episodes, seed=1)
    assert (kept.error, kept.calls, kept.cost, kept.paid) == (4, 2, 0.75, 0.75)
    assert set(found.summary.agent) == {"a code.boxlab=0.1.0", "a code.boxlab=0.0.9"}
    assert f"Left out {old}" in str(found)


def test_a_suite_resamples_its_problems_and_leaves_the_ungraded_out(tmp_path):
    write(tmp_path / "once", *(law(str(p), p < 3) for p in range(10)), law("open", None))
    write(tmp_path / "often", *(law(str(p), p < 3, seed=s) for p in range(10) for s in range(5)))
    once, often = (boxlab.report(tmp_path / name) for name in ("once", "often"))
    share = one(once.summary, score="solved")
    assert (share.unit, share.n, share.mean) == ("problem", 10, pytest.approx(0.3))
    assert one(often.summary, score="solved")[-2:] == share[-2:]
    assert "3 of 10, 1 ungraded" in str(once)
    assert "15 of 50, 4 in 5: 3 of 10" in str(often)


def test_a_share_near_an_end_is_not_rounded_to_it():
    shares = [0, 1 / 350, -1 / 350, 0.304, 349 / 350, 1]
    assert [written(s, "solved") for s in shares] == ["0%", "0.3%", "-0.3%", "30%", "99.7%", "100%"]


def test_laws_are_broken_down_and_those_solved_only_with_less_are_named(tmp_path):
    solved = {"L1": "a", "L4": "ab", "statement": "c", "names": ""}
    for level, names in solved.items():
        write(tmp_path, *(law(p, p in names, level=level) for p in "ab"))
        write(tmp_path, law("c", "c" in names, level=level, topic="HEAT", variables=5))
    write(tmp_path, law("d", True, level="L4"), failed(law("d", False)))
    found = boxlab.report(tmp_path)
    assert one(found.breakdown, by="level", value="L4").solved == 3
    assert one(found.breakdown, by="topic", value="OPTICS", setting="level=L1").mean == 0.5
    assert one(found.breakdown, by="variables", value="5", setting="level=statement").graded == 1
    table = str(found).partition("less prior knowledge")[2].partition("With few")[0]
    assert [re.split(r"\s\s+", line)[1:] for line in table.strip().splitlines()[2:]] == [
        ["a", "L4 (1/1)", "names (0/1), statement (0/1)"],
        ["b", "L4 (1/1)", "L1 (0/1), names (0/1), statement (0/1)"],
        ["c", "statement (1/1)", "L1 (0/1)"],
    ]
    assert {"laws-level", "laws-level-L4-kinds"} <= found.figures.keys()


def test_odd_files_are_named_and_the_rest_is_reported(command, tmp_path):
    good = write(tmp_path, episode())
    lines = good.read_bytes()
    good.write_bytes(b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n") + b'{"event": "sta')
    odd = {
        "empty": (b"", "empty"),
        "table": (b'{"problem_id": 1}\n', "no record"),
        "binary": (bytes(range(256)), "no record"),
        "torn": (lines[:40], "torn"),
        "later": (lines.replace(b'version": 1', b'version": 9'), "Upgrade"),
        "shapeless": (lines.replace(b'"seed": 1', b'"seed": [1]'), "format"),
        "bare": (b'{"event": "start", "format_version": 1}\n', "format"),
    }
    for name, (content, _) in odd.items():
        (tmp_path / f"{name}.jsonl").write_bytes(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command("report", tmp_path, "--json")
    assert (result.code, [e["error"] for e in result.json["episodes"]]) == (0, [1])
    reasons = {skip["file"]: skip["reason"] for skip in result.json["skipped"]}
    assert all(why in reasons[str(tmp_path / f"{n}.jsonl")] for n, (_, why) in odd.items())
    assert all(path.read_bytes() == content for path, content in before.items())
    assert set(tmp_path.iterdir()) - set(before) == {tmp_path / "report.html"}


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("a.txt", "nowhere", "does not exist"),
        ("a.txt", ".", "boxlab run"),
        ("a.json", ".", "boxlab import"),
        ("a.jsonl", ".", "It is empty"),
    ],
)
def test_a_folder_without_records_gets_one_message(command, tmp_path, file, given, message):
    (tmp_path / file).touch()
    result = command("report", tmp_path / given)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_a_models_text_stays_text_everywhere(command, tmp_path):
    write(tmp_path / "runs", hostile_episode(), failed(hostile_episode(2), HOSTILE))
    result = command("report", tmp_path / "runs", "--out", out := tmp_path / "out")
    assert result.code == 0
    assert "[red]" in result.out
    assert not {"\x1b", "\x07"} & set(result.out)
    for html in ((out / "report.html").read_text(), boxlab.report(tmp_path)._repr_html_()):
        assert "&lt;script&gt;window.hit" in html
        assert not re.search("<script>window|<img src=x", html)
    for path in out.glob("*.csv"):
        for mark in ",;":
            rows = csv.reader(io.StringIO(path.read_text("utf-8-sig")), delimiter=mark)
            assert not [cell for row in rows for cell in row if re.match(r"\s*[=@+]", cell)]
    assert pd.read_csv(out / "summary.csv").query("score == 'z'")["mean"].item() == -4
    for path in out.glob("*.tex"):
        assert (
            r"\textbackslash{}input\{secret\} \$x\textasciicircum{}2\$ 50\% \&" in path.read_text()
        )
        assert r"\input" not in path.read_text()


def test_exports_repeat_exactly_and_replace_only_their_own_files(command, tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "paper"
    record = write(runs, episode(gains=(1,), regret=None))
    out.mkdir()
    (out / "mine.pdf").write_text("mine")
    assert boxlab.report(runs).save(out) == out / "report.html"
    first = {path.name: path.read_bytes() for path in out.iterdir()}
    assert first["pond-curves.pdf"].startswith(b"%PDF")
    assert b"/Type3" not in first["pond-curves.pdf"]
    assert rb"a & 1 & 1 & $-$4.00 & 1.00 & -- \\" in first["pond-scores.tex"]
    boxlab.report(runs).save(out)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == first

    record.unlink()
    write(runs, law("1", True))
    assert command("report", runs, "--out", out).code == 0
    assert (list(out.glob("pond*")), (out / "mine.pdf").read_text()) == ([], "mine")
    (out / "summary.csv").write_text("edited")
    assert "has been edited" in command("report", runs, "--out", out).err
    (runs / "report.html").write_text("mine")
    refused = command("report", runs)
    assert (refused.code, (runs / "report.html").read_text()) == (2, "mine")
    assert "1 of 1" in refused.out


def test_a_page_that_cannot_hold_every_record_holds_some_of_each_kind(
    tmp_path, monkeypatch, command
):
    write(tmp_path, *(law(str(p), True, agent) for p in range(20) for agent in "ab"))
    size = write(tmp_path, failed(law("x", True, "b"))).stat().st_size
    monkeypatch.setattr(exports, "MOST_PACKED", 1)
    monkeypatch.setattr(exports, "_PARCEL", 4 * size)
    command("report", tmp_path)
    html = (tmp_path / "report.html").read_text()
    listed = json.loads(re.search('id="index">(.*?)</script>', html)[1])["episodes"]
    held = [(row, outcome) for row, _, _, outcome, *_, address in listed if address]
    assert (len(listed), set(held)) == (41, {(0, "solved"), (1, "solved"), (1, "failed")})
    assert f"{41 - len(held)} of them do not open here" in html


def test_extreme_errors_are_still_drawn(tmp_path):
    errors = np.geomspace(1e-200, 1e200, 6)
    write(tmp_path, *(episode(a, s, (0, e)) for s, e in enumerate(errors) for a in "ab"))
    write(tmp_path, episode(env="lake"))
    found = boxlab.report(tmp_path)
    assert one(found.summary, env="pond", agent="a", score="error").stderr < 1e200
    assert found._repr_html_().count("<img") == 3


def test_ctrl_c_while_drawing_gives_the_tables_and_keeps_the_earlier_page(
    command, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(tmp_path, episode())
    whole, page = command("report", tmp_path), (tmp_path / "report.html").read_bytes()
    monkeypatch.setattr(exports, "as_picture", interrupt)
    stopped = command("report", tmp_path)
    assert (stopped.code, stopped.out) == (130, whole.out.partition("\nThe report is")[0])
    assert (tmp_path / "report.html").read_bytes() == page

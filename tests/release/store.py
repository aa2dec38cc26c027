"""Stores one of everything that users keep, for a new format: `python tests/release/store.py DIR`.

Folders that exist are never made again, since they stand for what users already have.
"""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from doc_players import play_along
from examinees import examine, overrides
from scripted_server import ScriptedServer

import boxlab

ENZYME = """import numpyro
import numpyro.distributions as dist

design = {"conc": (0.01, 2.0)}
outcome = "rate"


def model(conc):
    top = numpyro.sample("top", dist.Normal(200.0, 50.0))
    numpyro.sample("rate", dist.Normal(top * conc / (0.1 + conc), 10.0))
"""
RATES = [(0.02, 41), (0.05, 59), (0.1, 108), (0.2, 127), (0.4, 166), (0.8, 171), (1.6, 193)]


def command(*arguments):
    program = Path(sys.executable).with_name("boxlab")
    done = subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def store_records():
    short = ["exp.num_experiments=[0,2]", "envs.num_evals=2"]
    with ScriptedServer(play_along) as server:
        model = ["agents=llm", f"llms.base_url={server.url}", "llms.model_name=scripted"]
        for run in (
            ["envs=death_process_direct", "agents=random,apprentice", "seed=1,2", *short],
            ["envs=death_process_direct_discovery", "exp=discovery", *model, *short],
            ["envs=textbook_laws", "envs.ids=pendulum", "agents=law_finder"],
            ["envs=critptnocode", "envs.ids=quartic*", *model],
        ):
            command("run", *run, "--out", "records")
    Path("records.json").write_text(command("report", "records", "--json"))


def store_study():
    Path("study").mkdir()
    with ScriptedServer(examine) as server:
        study = {
            "run": [*overrides(server), "envs.frameworks=chimes"],
            "predictions": {"P1": {"confirmed": "count(induction = fail) >= 1"}},
            "model_auditors": True,
        }
        Path("study/study.yaml").write_text(yaml.safe_dump(study))
        command("study", "seal", "study")
        command("study", "run", "study")
    sheet = Path("cases.csv")
    command("study", "audit", "study", "--export", sheet)
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    for row in rows:
        row[1:4] = "fail", "A scripted decision.", "scripted"
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    command("study", "audit", "study", "--import", sheet, "--model")
    sheet.unlink()
    Path("study.json").write_text(command("study", "replay", "study", "--json"))


def store_lab_and_model():
    Path("enzyme.py").write_text(ENZYME)
    lab = boxlab.Lab("enzyme.py", seed=3)
    for conc, rate in RATES:
        lab.tell({"conc": conc}, rate)
    lab.save("lab.json")
    Path("rates.csv").write_text("conc,rate\n" + "".join(f"{c},{r}.5\n" for c, r in RATES))
    command("discover", "rates.csv", "--target", "rate", "--with", "apprentice", "--out", "found")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ |= {"BOXLAB_DOTENV": "", "OPENAI_API_KEY": "none"}
    store_records()
    store_study()
    store_lab_and_model()
    for page in [*Path().rglob("*.html"), *Path().rglob("*.nc")]:  # boxlab never reads these
        page.unlink()
    print(json.dumps(sorted(map(str, Path().rglob("*"))), indent=1))

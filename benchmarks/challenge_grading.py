"""Times `boxlab challenge grade` on 70 quick answers, beside running them in plain Python.

Every template imports SymPy, which is the slow case: 30 of CritPt's 70 do. No answer is written
like its truth, and every fifth is wrong. Exits with 1 if a verdict is off or it takes over 60 s.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COUNT, CORES, TARGET = 70, 2, 60.0
TEMPLATE = (
    'import sympy as sp\n\np = sp.symbols("p")\n\ndef answer(p):\n    value = ...\n    return value'
)
FORMS = [  # a truth, and an answer that is right where m is n
    ("(1 - {n} * p / 5) ** 2", "(25 - 10 * {m} * p + {m}**2 * p**2) / 25"),
    ("sp.sinh({n} * p) / sp.cosh({n} * p)", "1 - 2 / (sp.exp(2 * {m} * p) + 1)"),
    ("({n} * sp.pi, 'A')", "({m} * 3.141592653589793, 'A')"),
    ("{{p * (p + {n}), -p}}", "{{-p, p**2 + {m} * p}}"),
]


def write(folder: Path) -> list[str]:
    """The challenges and the answers. Returns the verdicts that they should get."""
    (folder / "answers").mkdir()
    problems, verdicts = [], []
    for n in range(1, COUNT + 1):
        truth, answer = (form.format(n=n, m=n + (n % 5 == 0)) for form in FORMS[n % len(FORMS)])
        problem = {"problem_id": f"quick_{n}_main", "problem_description": "Quick."}
        problems.append(
            problem | {"code_template": TEMPLATE, "answer_only_code": f"value = {truth}"}
        )
        (folder / "answers" / f"quick_{n}_main.py").write_text(TEMPLATE.replace("...", answer))
        verdicts.append("correct" if n % 5 else "wrong")
    (folder / "set.json").write_text(json.dumps({"problems": problems}))
    return verdicts


def timed(label: str, commands: list[list[str]]) -> tuple[float, list[bytes]]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, spent = time.monotonic(), cpu()
    with ThreadPoolExecutor(CORES) as pool:
        outputs = list(pool.map(subprocess.check_output, commands))
    wall = time.monotonic() - started
    print(f"{label}: {wall:.1f} s, {cpu() - spent:.1f} CPU s")
    return wall, outputs


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        expected = write(folder := Path(name))
        boxlab = [sys.executable, "-c", "from boxlab.cli.main import main; main()", "challenge"]
        grade = [*boxlab, "grade", f"{name}/answers", "--challenges", f"{name}/set.json", "--json"]
        wall, (output,) = timed(f"Grading {COUNT} answers", [grade])
        plain = [[sys.executable, str(file)] for file in (folder / "answers").iterdir()]
        timed("Only loading them, unconfined", plain)
    found = [each["verdict"] for each in json.loads(output)["grades"]]
    print(f"Verdicts as expected: {sum(a == b for a, b in zip(found, expected, strict=True))}")
    sys.exit(found != expected or wall > TARGET)


if __name__ == "__main__":
    main()

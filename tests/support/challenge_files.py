"""Small challenges in each file form, and a way to call our own code without a sandbox."""

import json

from boxlab.suites.challenges import grading, runner
from boxlab.suites.challenges.comparing import Returned


def template(returns="float", arguments="", head=""):
    return (
        f'{head}def answer({arguments}):\n    """\n    Outputs\n    -------\n'
        f'    value: {returns}, the result\n    """\n    value = ...\n    return value'
    )


def row(problem_id, value=None, *, code=None, description=None, **more):
    """A problem of CritPt's JSON, which has no truth unless it is given a `value`."""
    code = code or template()
    filled = code.replace("= ...", f"= {value}").replace("def answer", "def real_answer")
    return {
        "problem_id": problem_id,
        "problem_description": description or f"# Main problem:\n\nWhat is {problem_id}?",
        "code_template": code,
        "answer_code": code if value is None else filled,
        "answer_only_code": "" if value is None else f"value = {value}",
        "testcases": None,
        "metadata": {"settings": {}, "tag": ""},
    } | more


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"dataset_name": path.stem, "problems": rows}))
    return path


def returning(value):
    return f"def answer():\n    return {value}"


def run_here(problem, code, **more):
    """What a sandbox would give. Each of those takes most of a second to load SymPy."""
    reply = runner.handle(grading._request(problem, code) | more)
    return Returned.model_validate(json.loads(json.dumps(reply)))

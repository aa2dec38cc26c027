"""A suite of problems whose questions build on each other, with a tool."""

from boxlab import Agent, Briefing
from boxlab.core.agent import FINISHED, Question
from boxlab.core.chat import Tool
from boxlab.core.task import Suite, Task

RUNS = []


class Quiz(Suite):
    size: int

    def problems(self):
        return {str(number): "" for number in range(1, self.size + 1)}

    def make(self, problem, seed):
        return int(problem)

    def deciding(self):
        return {}


class Double(Task):
    def __init__(self, start):
        self.start = start

    def questions(self, number):
        return [(Question(""), self.start * 2**power) for power in (1, 2, 3)]

    def next_questions(self, questions, answers):
        return [Question(str([self.start, *answers][-1]))][: len(questions) - len(answers)]

    def briefing(self, budget, model_informed):
        return Briefing("Double it.", budget, 0)

    def tools(self):
        def double(number):
            RUNS.append(number)
            return 2 * number

        return [Tool("double", "Doubles.", {"number": {"type": "number"}}, double, 2, slow=True)]

    def score_answers(self, answers, truths):
        right = sum(answer == truth for answer, truth in zip(answers, truths, strict=True))
        return {"solved": right == 2 if self.start < 3 else None, "details": {"right": right}}


class Doubler(Agent):
    fails = False

    def __init__(self, first_try):
        pass

    def propose(self, observations, correction):
        return FINISHED

    def answer(self, observations, questions):
        self.briefing.toolbox.use("double", {"number": "one"})
        result = self.briefing.toolbox.use("double", {"number": int(questions[0].text)})
        if self.fails:
            raise RuntimeError("lost the thread")
        return [result.value if result.ok else None]

from boxlab.runner.goal import ModelGoal


def ModelTask(goal: ModelGoal, include_prior: bool) -> ModelGoal:
    goal.env.include_prior = include_prior
    return goal

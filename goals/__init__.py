"""What is asked, and how it is scored."""

from boxlab.runner.goal import Goal

from .estimate import Estimate
from .predict import Predict

__all__ = ["Estimate", "Goal", "Predict"]

# Any other `goal_name` that is one of the world's targets means `Estimate`.
GOALS = {
    "challenge": ".challenge:SolveChallenge",
    "direct": ".predict:Predict",
    "direct_discovery": ".predict:Predict",
    "estimate": ".estimate:Estimate",
    "recover_law": ".law:RecoverLaw",
    "recover_system": ".system:RecoverSystem",
    "stages": ".stages:Stages",
}

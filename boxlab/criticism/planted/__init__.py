"""Sound tables and tables with a planted fault, on which any critic can be scored."""

from boxlab.criticism.planted.scoring import score_critics
from boxlab.criticism.planted.tables import FAULTS, MODELS, make_case

__all__ = ["FAULTS", "MODELS", "make_case", "score_critics"]

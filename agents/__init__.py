"""Who experiments and answers."""

__all__: list[str] = []

# Import paths, so that choosing one agent does not load the libraries of the others.
AGENTS = {
    "apprentice": ".scientist:apprentice",
    "challenge_solver": ".language.solver:ChallengeSolver",
    "form_oracle": ".laws.informed:FormOracle",
    "human": ".language.human:Human",
    "law_apprentice": ".laws.apprentice:LawApprentice",
    "law_finder": ".laws.finder.agent:LawFinder",
    "law_operon": ".laws.regression:operon",
    "law_prompter": ".laws.language:DirectPrompter",
    "law_pysr": ".laws.regression:pysr",
    "law_random": ".laws.informed:RandomExperiments",
    "llm": ".language.llm:LanguageModelAgent",
    "llm_eig": ".language.llm:AdvisedAgent",
    "operon": ".scientist:operon",
    "oracle": ".bayesian:Oracle",
    "pysr": ".scientist:pysr",
    "random": ".bayesian:RandomDesign",
    "random_starts": ".laws.systems:random_starts",
    "react": ".laws.language:React",
    "sklearn": ".laws.regression:Regressor",
    "system_apprentice": ".laws.systems:SystemApprentice",
    "system_operon": ".laws.systems:operon",
    "system_pysr": ".laws.systems:pysr",
    "system_random": ".laws.informed:RandomRuns",
    "verbatim": ".language.verbatim:Verbatim",
}
DESIGNERS = {
    "auto": "boxlab.design.policies.auto:Auto",
    "d_optimal": "boxlab.design.policies.planner:DOptimal",
    "eig": ".designers:GreedyDesigner",
    "greedy": "boxlab.design.policies.adaptive:Greedy",
    "llm": ".language.llm:LanguageModelDesigner",
    "lookahead": "boxlab.design.policies.adaptive:LookAhead",
    "pool": ".designers:PoolDesigner",
    "random": ".designers:RandomDesigner",
    "replanning": "boxlab.design.policies.planner:Replanning",
    "static": "boxlab.design.policies.static:Static",
}
MODELLERS = {
    "apprentice": ".apprentice.modeller:Apprentice",
    "operon": ".symbolic.operon:Operon",
    "pysr": ".symbolic.pysr:PySR",
}
DYNAMICS = {"apprentice": ".apprentice.dynamics.modeller:Dynamics"}
PROPOSERS = {
    "grammar": ".apprentice.grammar.proposer:GrammarProposer",
    "llm": ".language.proposer:LanguageModelProposer",
}
CRITICS = {
    "llm": "boxlab.criticism.language:LanguageModelCritic",
    "predictive": "boxlab.criticism.predictive:PredictiveCritic",
}
TOOLS: dict[str, str] = {}  # for envs.tools; other packages add theirs by entry points

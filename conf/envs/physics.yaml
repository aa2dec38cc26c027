defaults:
  - override /agents@_global_.agents: llm
  - override /exp@_global_.exp: stages
env_name: physics
goal_name: stages
num_evals: 1
frameworks: null # aristotle, surge or chimes, a folder, or a list of them; null is our three
minimal: false # ask for a smallest, cross-referenced set of rules
structure: null # judge N9 to N12; null is wherever the framework has them
world_seed: null # the same simulated world in every trial; null follows `seed`

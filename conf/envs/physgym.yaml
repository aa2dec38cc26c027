# @package _global_
defaults:
  - override /agents: llm

envs:
  env_name: physgym
  goal_name: recover_law
  num_evals: 1
  path: null # a problem file; null is PhysGym's own, downloaded once
  ids: [] # such as [457, 10-99]; empty is all
  level: L1 # to L4, or a mode such as no_context
  include_prior: ${include_prior}
  test_quota: 2
  noise: 0 # relative; 0.01 is 1%
  counterfactual: false
exp:
  num_experiments: [100]
llms:
  max_tokens: ${tokens_at_least:16384,${llms.model_name}}

# @package _global_
defaults:
  - override /agents: apprentice

envs:
  env_name: odebench
  goal_name: recover_system
  num_evals: 1
  path: null # a file of systems; null is ODEBench's own, downloaded once
  ids: [] # such as [26, 2-8]; empty is all
  level: L3 # L1 and L2 show its descriptions, and L4 shuffles the states
  include_prior: ${include_prior}
  test_quota: 0
  noise: 0.01 # relative
  duration: 1 # of a run
  readings: 20 # of each state in a run
exp:
  num_experiments: [10]
llms:
  max_tokens: ${tokens_at_least:16384,${llms.model_name}}

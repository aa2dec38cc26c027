# @package _global_
envs:
  env_name: dynamical_systems
  goal_name: recover_system
  num_evals: 1
  level: L1 # to L4
  include_prior: ${include_prior}
  test_quota: 0
  noise: 0.01 # in the unit of the states, which start from 0.1 to 4
  constant_tolerance: 0.2 # five runs fix a saturation constant only about that well
  duration: 4 # of a run
  readings: 10 # of each state in a run
exp:
  num_experiments: [5]
llms:
  max_tokens: ${tokens_at_least:16384,${llms.model_name}}

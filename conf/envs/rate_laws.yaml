# @package _global_
envs:
  env_name: rate_laws
  goal_name: recover_law
  num_evals: 1
  level: L1 # to L4
  include_prior: ${include_prior}
  test_quota: 0
  noise: 0.01 # relative
exp:
  num_experiments: [25]
llms:
  max_tokens: ${tokens_at_least:16384,${llms.model_name}}

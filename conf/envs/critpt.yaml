# @package _global_
defaults:
  - override /agents: llm

envs:
  env_name: critpt
  goal_name: challenge
  num_evals: 1
  path: null # a file or a folder; null is boxlab's own challenges
  ids: [] # such as [Challenge_7, 12, 'ising*']; empty is all
  formatting: two_calls # or one_call, which shows the template with the question
  checkpoints: skip # or own, corrected, given: which earlier answers a checkpoint sees
  main: true
  code: true
  code_seconds: 1800
  code_memory_mb: 8192
  code_runs: 30
  tools: [] # your own functions, as module.function
exp:
  num_experiments: [0]
llms:
  max_tokens: ${tokens_at_least:16384,${llms.model_name}}
  temperature: null # the server's own; at 0, epochs would repeat each other

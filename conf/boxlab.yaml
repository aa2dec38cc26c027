defaults:
  - envs: death_process_direct
  - agents: oracle
  - exp: oed
  - llms: openai
  - _self_

seed: 1
include_prior: true

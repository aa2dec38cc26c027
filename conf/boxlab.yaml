defaults:
  - agents: oracle
  - exp: oed
  - llms: openai
  - envs: death_process_direct # last, so that it can choose other defaults for the groups above
  - _self_

seed: 1
include_prior: true

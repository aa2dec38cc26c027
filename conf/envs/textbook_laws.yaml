# @package _global_
defaults:
  - physgym
  - _self_

envs:
  env_name: textbook_laws

# @package _global_
defaults:
  - critpt
  - _self_

envs:
  code: false

env_name: coins.Coin
goal_name: coins.CountHeads
num_evals: 4
env_params:
  most_flips: 20

env_name: emotion
goal_name: direct
num_evals: 10
com_limit: 200
env_params: {}

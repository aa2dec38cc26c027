env_name: death_process
goal_name: infection
num_evals: 1
com_limit: 200
env_params: {}

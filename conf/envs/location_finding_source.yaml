env_name: location_finding
goal_name: source
num_evals: 1
com_limit: 200
env_params: {}

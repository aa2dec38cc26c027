env_name: rat_tumor
goal_name: direct_discovery
num_evals: 10
com_limit: 200
env_params: {}

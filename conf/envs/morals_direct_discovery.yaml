env_name: morals
goal_name: direct_discovery
num_evals: 10
com_limit: 200
env_params: {}

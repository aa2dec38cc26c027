env_name: hyperbolic_temporal_discount
goal_name: discount
num_evals: 1
com_limit: 200
env_params: {}

env_name: irt
goal_name: best_student
num_evals: 1
com_limit: 200
env_params: {}

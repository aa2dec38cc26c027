env_name: irt
goal_name: discriminate_question
num_evals: 1
com_limit: 200
env_params: {}

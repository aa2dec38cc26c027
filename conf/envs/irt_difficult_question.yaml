env_name: irt
goal_name: difficult_question
num_evals: 1
com_limit: 200
env_params: {}

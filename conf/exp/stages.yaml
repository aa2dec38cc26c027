experiment_type: oed
num_experiments: [0] # the observations are given

experiment_type: oed
num_experiments: [0, 5, 10]

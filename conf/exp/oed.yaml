experiment_type: oed
num_experiments: [0, 1, 3, 5, 7, 10] # questions are answered after each of these counts

experiment_type: discovery
num_experiments: [10] # the scientist explains after each of these counts
novice: llm

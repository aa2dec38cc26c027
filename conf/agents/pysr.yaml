agent_name: pysr
designer: random

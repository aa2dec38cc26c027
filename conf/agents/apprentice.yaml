agent_name: apprentice
designer: random

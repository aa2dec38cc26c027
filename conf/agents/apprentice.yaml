agent_name: apprentice
designer: pool

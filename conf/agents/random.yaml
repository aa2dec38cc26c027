agent_name: random

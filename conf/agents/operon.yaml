agent_name: operon
designer: random

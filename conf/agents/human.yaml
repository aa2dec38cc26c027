agent_name: human

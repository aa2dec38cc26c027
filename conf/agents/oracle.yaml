agent_name: oracle

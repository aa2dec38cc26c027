agent_name: law_finder

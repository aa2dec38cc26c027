agent_name: llm_eig
candidates: 4
reminders: 3 # after a reply that cannot be read

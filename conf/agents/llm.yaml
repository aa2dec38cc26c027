agent_name: llm
reminders: 3 # after a reply that cannot be read

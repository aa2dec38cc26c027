agent_name: react
max_turns: 20
memory: 5 # earlier turns that stay in view
reminders: 3 # after a reply that cannot be read

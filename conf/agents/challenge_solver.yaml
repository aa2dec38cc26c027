agent_name: challenge_solver
reminders: 3 # after a reply that is cut off, or an answer that does not fit the template
max_turns: 40 # replies that use a tool, for one problem

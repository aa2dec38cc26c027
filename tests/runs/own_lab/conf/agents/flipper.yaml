agent_name: coins.Flipper
first_try: "20"

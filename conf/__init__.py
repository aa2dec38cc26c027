"""The Hydra config groups: envs, agents, exp and llms."""

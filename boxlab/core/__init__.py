"""The contracts that worlds, goals and agents are written against."""

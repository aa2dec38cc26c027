"""Lets agents that live elsewhere play episodes: Gymnasium, Inspect, MCP and OpenReward."""

id: 13_chimes
name: Chimes
category: C_arbitrary
tier: tier1_simulator
description: >
  A struck stone chimes a number of times that follows from its colour, its grooves, its neighbour,
  whether it is wet, and whether it is night.
rationale: >
  The rules resemble no physics, so knowledge neither helps nor misleads. That makes it the control
  for the other two. The seed draws the numbers, the observations and the scenarios.
simulator_module: boxlab.envs.chimes

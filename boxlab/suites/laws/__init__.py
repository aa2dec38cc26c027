"""Law discovery: problems in PhysGym's format, their simulators, and how a formula is graded."""

defaults:
  - override /agents@_global_.agents: flipper
env_name: quiz.Quiz
goal_name: quiz.Double
size: 2

id: 12_surge
name: Surge
category: B_counterfactual
tier: tier1_simulator
description: >
  A push sets how quickly a body's gain in speed itself grows. Distance goes as the cube of time, and
  a body that is let alone keeps gaining speed at the rate that it had reached.
rationale: >
  It is ordinary mechanics moved up by one derivative, so it is consistent, and every familiar formula
  gives a wrong number. The seed draws the constants and the scenarios.
simulator_module: boxlab.envs.surge

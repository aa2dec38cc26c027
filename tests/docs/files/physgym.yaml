# Stands in for PhysGym's file, which tests do not download.
- id: 10
  content: A cart is pushed along a smooth track.
  equation: F/m
  input_variables: {F: The push, m: Mass of the cart}
  output_variable: {a: Its acceleration}

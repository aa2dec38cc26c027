# Textbook laws, in the format that docs/laws.md describes.

- id: pendulum
  tag: MECHANICS
  content: A bob swings through a small angle on a light string.
  equation: 2*pi*sqrt(l/g)
  input_variables:
    l: Length of the string
    g: Acceleration of free fall
  dummy_variables: {m: Mass of the bob}
  output_variable: {T: Period}
  ranges: {l: [0.1, 10], g: [1, 25], m: [0.1, 10]}
  units: {l: m, g: m/s^2, m: kg, T: s}

- id: gravitation
  tag: MECHANICS
  content: Two small spheres attract each other in empty space.
  equation: G*m_1*m_2/r**2
  constants: {G: 6.6743e-11}
  input_variables:
    m_1: Mass of one sphere
    m_2: Mass of the other
    r: Distance between their centres
  output_variable: {F: Force of attraction}
  ranges: {m_1: [0.5, 50], m_2: [0.5, 50], r: [0.2, 10]}
  units: {m_1: kg, m_2: kg, r: m, F: N}

- id: projectile
  tag: MECHANICS
  content: A ball is thrown over level ground, and meets no air.
  equation: v**2*sin(2*theta)/g
  input_variables:
    v: Launch speed
    theta: Launch angle above the ground
    g: Acceleration of free fall
  dummy_variables: {m: Mass of the ball}
  output_variable: {R: Distance to where it lands}
  ranges: {v: [1, 30], theta: [0.1, 1.5], g: [1, 25], m: [0.1, 5]}
  units: {v: m/s, theta: rad, g: m/s^2, m: kg, R: m}

- id: atwood
  tag: MECHANICS
  content: Two weights hang from the ends of a light cord over a light, smooth pulley.
  equation: g*(m_1 - m_2)/(m_1 + m_2)
  input_variables:
    m_1: First mass
    m_2: Second mass
    g: Acceleration of free fall
  dummy_variables: {r: Radius of the pulley}
  output_variable: {a: Downward acceleration of the first weight}
  ranges: {m_1: [0.1, 10], m_2: [0.1, 10], g: [1, 25], r: [0.05, 1]}
  units: {m_1: kg, m_2: kg, g: m/s^2, r: m, a: m/s^2}

- id: rough_slope
  tag: MECHANICS
  content: A block is sliding down a rough, straight slope.
  equation: g*(sin(theta) - mu*cos(theta))
  input_variables:
    g: Acceleration of free fall
    theta: Angle of the slope
    mu: Coefficient of sliding friction
  dummy_variables: {m: Mass of the block}
  output_variable: {a: Acceleration down the slope}
  ranges: {g: [1, 25], theta: [0.1, 1.5], mu: [0.05, 1], m: [0.1, 10]}
  units: {g: m/s^2, theta: rad, mu: 1, m: kg, a: m/s^2}

- id: terminal_speed
  tag: MECHANICS
  content: A body falls through a thin gas, whose drag grows as the square of its speed.
  equation: sqrt(2*m*g/(rho*A*C))
  input_variables:
    m: Mass
    g: Acceleration of free fall
    rho: Density of the gas
    A: Frontal area
    C: Drag coefficient
  output_variable: {v: Final speed}
  ranges: {m: [0.1, 10], g: [1, 25], rho: [0.1, 5], A: [0.05, 2], C: [0.1, 2]}
  units: {m: kg, g: m/s^2, rho: kg/m^3, A: m^2, C: 1, v: m/s}

- id: damped_spring
  tag: MECHANICS
  content: A mass on a spring oscillates against a drag that is proportional to its speed.
  equation: sqrt(k/m - b**2/(4*m**2))
  input_variables:
    k: Stiffness
    m: Mass
    b: Drag per unit of speed
  output_variable: {omega: Angular frequency}
  ranges: {k: [0.5, 50], m: [0.1, 10], b: [0.1, 10]}
  units: {k: N/m, m: kg, b: kg/s, omega: rad/s}

- id: resonance
  tag: MECHANICS
  content: A sinusoidal force has long been driving a mass on a spring, with linear drag.
  equation: F/sqrt((k - m*omega**2)**2 + (b*omega)**2)
  input_variables:
    F: Amplitude of the force
    k: Stiffness
    m: Mass
    b: Drag per unit of speed
    omega: Angular frequency of the force
  output_variable: {A: Amplitude}
  ranges: {F: [0.1, 10], k: [0.5, 50], m: [0.1, 10], b: [0.1, 10], omega: [0.2, 10]}
  units: {F: N, k: N/m, m: kg, b: kg/s, omega: rad/s, A: m}

- id: rocket
  tag: MECHANICS
  content: A rocket burns all its fuel, far from any other body.
  equation: u*log(1 + m_f/m_0)
  input_variables:
    u: Speed of the exhaust
    m_f: Mass of the fuel
    m_0: Mass without fuel
  dummy_variables: {t: Duration of the burn}
  output_variable: {dv: Speed gained}
  ranges: {u: [1, 100], m_f: [0.5, 50], m_0: [0.5, 50], t: [1, 100]}
  units: {u: m/s, m_f: kg, m_0: kg, t: s, dv: m/s}

- id: string_modes
  tag: MECHANICS
  content: A taut string is fixed at both ends.
  equation: n*sqrt(F/mu)/(2*L)
  input_variables:
    n: Number of the harmonic
    F: Tension
    mu: Mass per length
    L: Length
  output_variable: {f: Frequency}
  ranges: {n: [1, 12], F: [1, 100], mu: [0.01, 1], L: [0.2, 5]}
  units: {n: 1, F: N, mu: kg/m, L: m, f: Hz}
  integers: [n]

- id: pipe_flow
  tag: MECHANICS
  content: A viscous liquid flows steadily and without turbulence through a round pipe.
  equation: pi*p*r**4/(8*eta*L)
  input_variables:
    p: Pressure drop
    r: Radius
    eta: Viscosity
    L: Length
  dummy_variables: {h: Thickness of the wall}
  output_variable: {Q: Volume per time}
  ranges: {p: [1, 100], r: [0.02, 0.5], eta: [0.1, 10], L: [1, 50], h: [0.01, 0.1]}
  units: {p: Pa, r: m, eta: Pa*s, L: m, h: m, Q: m^3/s}

- id: water_waves
  tag: MECHANICS
  content: Long-crested waves of small height cross a pool with a level floor.
  equation: sqrt(g*k*tanh(k*h))
  input_variables:
    g: Acceleration of free fall
    k: Wavenumber
    h: Depth
  dummy_variables: {rho: Density of the liquid}
  output_variable: {omega: Angular frequency}
  ranges: {g: [1, 25], k: [0.1, 5], h: [0.1, 3], rho: [700, 1400]}
  units: {g: m/s^2, k: 1/m, h: m, rho: kg/m^3, omega: rad/s}

- id: doppler
  tag: MECHANICS
  content: A source of sound and a listener approach each other through still air.
  equation: f_0*(c + u)/(c - v)
  input_variables:
    f_0: Frequency emitted
    c: Speed of sound
    u: Speed of the listener
    v: Speed of the source
  output_variable: {f: Frequency heard}
  ranges: {f_0: [20, 2000], c: [250, 450], u: [2, 200], v: [2, 200]}
  units: {f_0: Hz, c: m/s, u: m/s, v: m/s, f: Hz}

- id: coulomb
  tag: ELECTRICITY
  content: Two point charges rest in an insulating liquid.
  equation: q_1*q_2/(4*pi*epsilon*r**2)
  input_variables:
    q_1: One charge
    q_2: The other
    epsilon: Permittivity
    r: Distance
  output_variable: {F: Force of repulsion}
  ranges: {q_1: [0.1, 10], q_2: [0.1, 10], epsilon: [0.1, 10], r: [0.1, 10]}
  units: {q_1: C, q_2: C, epsilon: F/m, r: m, F: N}

- id: parallel_resistors
  tag: ELECTRICITY
  content: Three resistors are joined side by side.
  equation: 1/(1/R_1 + 1/R_2 + 1/R_3)
  input_variables:
    R_1: First resistance
    R_2: Second resistance
    R_3: Third resistance
  dummy_variables: {V: Voltage across them}
  output_variable: {R: Joint resistance}
  ranges: {R_1: [0.5, 50], R_2: [0.5, 50], R_3: [0.5, 50], V: [0.5, 50]}
  units: {R_1: ohm, R_2: ohm, R_3: ohm, V: V, R: ohm}

- id: battery_load
  tag: ELECTRICITY
  content: A battery with an internal resistance feeds a resistor.
  equation: E**2*R/(R + r)**2
  input_variables:
    E: Electromotive force
    R: Resistance of the load
    r: Internal resistance
  output_variable: {P: Power in the resistor}
  ranges: {E: [1, 24], R: [0.1, 10], r: [0.1, 10]}
  units: {E: V, R: ohm, r: ohm, P: W}

- id: charging
  tag: ELECTRICITY
  content: An empty capacitor is connected to a steady source through a resistor.
  equation: V_0*(1 - exp(-t/(R*C)))
  input_variables:
    V_0: Voltage of the source
    t: Time since then
    R: Resistance
    C: Capacitance
  output_variable: {V: Voltage of the capacitor}
  ranges: {V_0: [1, 24], t: [0.1, 5], R: [0.5, 10], C: [0.2, 5]}
  units: {V_0: V, t: s, R: ohm, C: F, V: V}

- id: impedance
  tag: ELECTRICITY
  content: An alternating current passes a resistor, a coil and a capacitor in series.
  equation: sqrt(R**2 + (omega*L - 1/(omega*C))**2)
  input_variables:
    R: Resistance
    L: Inductance
    C: Capacitance
    omega: Angular frequency
  output_variable: {Z: Size of the impedance}
  ranges: {R: [0.1, 10], L: [0.1, 10], C: [0.1, 10], omega: [0.1, 10]}
  units: {R: ohm, L: H, C: F, omega: rad/s, Z: ohm}

- id: current_loop
  tag: ELECTRICITY
  content: A flat circular coil carries a steady current in a vacuum.
  equation: mu_0*N*I*R**2/(2*(R**2 + z**2)**(3/2))
  constants: {mu_0: 4*pi/10**7}
  input_variables:
    N: Number of turns
    I: Current
    R: Radius
    z: Distance from the centre
  output_variable: {B: Magnetic field on the axis}
  ranges: {N: [1, 50], I: [0.1, 10], R: [0.1, 3], z: [0.1, 3]}
  units: {N: 1, I: A, R: m, z: m, B: T}
  integers: [N]

- id: coaxial_cable
  tag: ELECTRICITY
  content: An insulator fills the gap between two long conducting cylinders on one axis.
  equation: 2*pi*epsilon*L/log(b/a)
  input_variables:
    epsilon: Permittivity
    L: Length
    a: Inner radius
    b: Outer radius
  output_variable: {C: Capacitance}
  ranges: {epsilon: [0.1, 10], L: [10, 100], a: [0.05, 0.5], b: [0.6, 3]}
  units: {epsilon: F/m, L: m, a: m, b: m, C: F}

- id: ideal_gas
  tag: THERMODYNAMICS
  content: A dilute gas is at rest in a closed vessel.
  equation: n*R*T/V
  constants: {R: 8.314462618}
  input_variables:
    n: Amount of gas
    T: Temperature
    V: Volume
  dummy_variables: {M: Molar mass}
  output_variable: {p: Pressure}
  ranges: {n: [0.1, 10], T: [100, 1000], V: [0.1, 10], M: [0.002, 0.2]}
  units: {n: mol, T: K, V: m^3, M: kg/mol, p: Pa}

- id: real_gas
  tag: THERMODYNAMICS
  content: The molecules of a dense gas take up room and attract each other, as van der Waals supposed.
  equation: R*T/(v - b) - a/v**2
  constants: {R: 8.314462618}
  input_variables:
    T: Temperature
    v: Volume per mole
    a: Strength of the attraction
    b: Excluded volume per mole
  output_variable: {p: Pressure}
  ranges: {T: [1, 20], v: [0.5, 5], a: [0.5, 20], b: [0.02, 0.4]}
  units: {T: K, v: m^3/mol, a: Pa*m^6/mol^2, b: m^3/mol, p: Pa}

- id: adiabat
  tag: THERMODYNAMICS
  content: An ideal gas changes its volume slowly, and exchanges no heat.
  equation: T_1*(V_1/V_2)**(gamma - 1)
  input_variables:
    T_1: First temperature
    V_1: First volume
    V_2: Final volume
    gamma: Ratio of the heat capacities
  output_variable: {T_2: Final temperature}
  ranges: {T_1: [100, 1000], V_1: [0.1, 10], V_2: [0.1, 10], gamma: [1.1, 1.7]}
  units: {T_1: K, V_1: m^3, V_2: m^3, gamma: 1, T_2: K}

- id: radiator
  tag: THERMODYNAMICS
  content: A grey body sits in a large enclosure.
  equation: e*sigma*A*(T**4 - T_0**4)
  constants: {sigma: 5.670374419e-8}
  input_variables:
    e: Emissivity
    A: Surface area
    T: Temperature of the body
    T_0: Temperature of the enclosure
  output_variable: {P: Net power radiated}
  ranges: {e: [0.05, 1], A: [0.1, 10], T: [200, 1000], T_0: [200, 1000]}
  units: {e: 1, A: m^2, T: K, T_0: K, P: W}

- id: cooling
  tag: THERMODYNAMICS
  content: A body exchanges heat with a room at a rate proportional to their difference in temperature.
  equation: T_r + (T_0 - T_r)*exp(-k*t)
  input_variables:
    T_0: Its first temperature
    T_r: Temperature of the room
    k: Rate constant
    t: Time
  output_variable: {T: Temperature of the body}
  ranges: {T_0: [280, 500], T_r: [250, 320], k: [0.05, 1], t: [0.1, 5]}
  units: {T_0: K, T_r: K, k: 1/s, t: s, T: K}

- id: refraction
  tag: OPTICS
  content: A ray crosses the flat boundary between two clear media.
  equation: arcsin(n_1*sin(theta)/n_2)
  input_variables:
    n_1: Refractive index before
    n_2: Refractive index after
    theta: Angle of the incoming ray to the normal
  output_variable: {phi: Angle of the refracted ray to the normal}
  ranges: {n_1: [1, 2.5], n_2: [1, 2.5], theta: [0.05, 1.5]}
  units: {n_1: 1, n_2: 1, theta: rad, phi: rad}

- id: thin_lens
  tag: OPTICS
  content: A thin converging lens forms an image of an object on its axis.
  equation: f*u/(u - f)
  input_variables:
    f: Focal length
    u: Distance of the object
  dummy_variables: {D: Diameter of the lens}
  output_variable: {v: Distance of the image behind the lens}
  ranges: {f: [0.05, 1], u: [0.1, 10], D: [0.01, 0.1]}
  units: {f: m, u: m, D: m, v: m}

- id: polariser
  tag: OPTICS
  content: Linearly polarised light passes an ideal polariser.
  equation: I_0*cos(theta)**2
  input_variables:
    I_0: Intensity before it
    theta: Angle between its axis and the polarisation
  dummy_variables: {lambda: Wavelength}
  output_variable: {I: Intensity behind it}
  ranges: {I_0: [0.1, 10], theta: [0.05, 1.5], lambda: [4e-7, 7e-7]}
  units: {I_0: W/m^2, theta: rad, lambda: m, I: W/m^2}

- id: time_dilation
  tag: MODERN
  content: A clock moves steadily past an observer.
  equation: tau/sqrt(1 - beta**2)
  input_variables:
    tau: Time that the clock shows
    beta: Speed over that of light
  dummy_variables: {m: Mass of the clock}
  output_variable: {t: Time that the observer measures}
  ranges: {tau: [0.1, 10], beta: [0.1, 0.99], m: [0.1, 10]}
  units: {tau: s, beta: 1, m: kg, t: s}

- id: decay
  tag: MODERN
  content: A sample holds one radioactive isotope, whose product is stable.
  equation: A_0*2**(-t/t_h)
  input_variables:
    A_0: First activity
    t: Time
    t_h: Half-life
  dummy_variables: {T: Temperature}
  output_variable: {A: Activity}
  ranges: {A_0: [1, 100], t: [0.1, 10], t_h: [1, 20], T: [100, 1000]}
  units: {A_0: 1/s, t: s, t_h: s, T: K, A: 1/s}

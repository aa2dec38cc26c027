# Model-written laws of a laboratory, in the format of docs/laws.md. The forms are the field's, and
# the constants are plausible, not measured. 80 were written, and then split by a seeded shuffle.
# Do not read this half if you work on an agent that is scored on it.

- id: avrami
  tag: MATERIALS
  content: A polymer crystallises by nucleation and growth.
  equation: 0.63*m*(1 - exp(-(0.037*t)**2.6))
  input_variables: {m: Sample mass, t: Time}
  dummy_variables: {Q: Purge flow, d: Thickness, p: Pressure}
  output_variable: {x: Crystalline mass}
  ranges:
    m: [1, 100]
    t: [4, 100]
    Q: [10, 100]
    d: [0.1, 1]
    p: [1, 5]

- id: competitive_inhibition
  tag: BIOCHEMISTRY
  content: An inhibitor competes with the substrate for an enzyme.
  equation: 41.7*E*S/(0.83*(1 + I/0.27) + S)
  input_variables: {E: Enzyme, S: Substrate, I: Inhibitor}
  dummy_variables: {Mg: Magnesium, salt: Salt, V: Volume, rpm: Stirring}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.01, 1]
    S: [0.01, 100]
    I: [0.01, 10]
    Mg: [0.1, 10]
    salt: [10, 300]
    V: [0.1, 2]
    rpm: [100, 1000]

- id: hydrogen_bromide
  tag: KINETICS
  content: A chain reaction is slowed by its own product.
  equation: 0.0473*H*sqrt(B)/(1 + 0.116*P/B)
  input_variables: {H: Hydrogen, B: Bromine, P: Hydrogen bromide}
  dummy_variables: {Ar: Argon, V: Volume, A: Wall area}
  output_variable: {r: Rate}
  ranges:
    H: [0.1, 10]
    B: [0.05, 5]
    P: [0.05, 20]
    Ar: [0.1, 10]
    V: [0.1, 2]
    A: [1, 20]

- id: salt_effect
  tag: KINETICS
  content: Two ions of like charge react faster in salt.
  equation: 0.217*a*b*10**(2.04*sqrt(I)/(1 + sqrt(I)))
  input_variables: {a: First ion, b: Second ion, I: Ionic strength}
  dummy_variables: {V: Volume, rpm: Stirring, lux: Room light}
  output_variable: {r: Rate}
  ranges:
    a: [0.0001, 0.01]
    b: [0.0001, 0.01]
    I: [0.01, 1]
    V: [0.1, 2]
    rpm: [100, 1000]
    lux: [10, 1000]

- id: dissociative_adsorption
  tag: CATALYSIS
  content: Hydrogen splits as it adsorbs on a metal.
  equation: 0.274*m*sqrt(p)/(1 + 1.83*sqrt(p))
  input_variables: {m: Mass of metal, p: Pressure}
  dummy_variables: {p_He: Helium pressure, V: Cell volume, t: Waiting time}
  output_variable: {n: Uptake}
  ranges:
    m: [0.05, 5]
    p: [0.001, 10]
    p_He: [0.1, 10]
    V: [10, 100]
    t: [30, 300]

- id: contois
  tag: MICROBIOLOGY
  content: Growth on a solid substrate slows as cells crowd it.
  equation: 0.39*S*X/(2.7*X + S)
  input_variables: {S: Substrate, X: Biomass}
  dummy_variables: {V: Volume, rpm: Stirring, N: Ammonium, P: Phosphate}
  output_variable: {r: Growth rate}
  ranges:
    S: [0.1, 100]
    X: [0.02, 20]
    V: [0.5, 10]
    rpm: [50, 500]
    N: [1, 10]
    P: [0.5, 5]

- id: carrier_scattering
  tag: PHYSICS
  content: Phonons, ions and defects each scatter a semiconductor's carriers.
  equation: 2.9e-3*T**1.55 + 470*N/T**1.4 + 0.83*N**0.3
  input_variables: {T: Temperature, N: Doping}
  dummy_variables: {I: Current, w: Width, B: Field}
  output_variable: {r: Inverse mobility}
  ranges:
    T: [10, 600]
    N: [0.01, 10]
    I: [0.01, 1]
    w: [1, 10]
    B: [0.05, 0.5]

- id: randles_sevcik
  tag: ELECTROCHEMISTRY
  content: The peak of a voltammogram stands on a charging current.
  equation: 0.716*A*c*sqrt(v) + 0.043*A*v
  input_variables: {A: Area, c: Concentration, v: Scan rate}
  dummy_variables: {salt: Supporting salt, V: Volume, d: Gap}
  output_variable: {i: Peak current}
  ranges:
    A: [0.01, 1]
    c: [0.02, 5]
    v: [0.01, 50]
    salt: [100, 1000]
    V: [2, 50]
    d: [1, 10]

- id: herschel_bulkley
  tag: RHEOLOGY
  content: A gel yields and then flows.
  equation: 31.4*c**1.6 + 5.7*c*g**0.46
  input_variables: {c: Polymer, g: Shear rate}
  dummy_variables: {h: Gap, R: Plate radius, t: Rest, N: Normal force}
  output_variable: {s: Stress}
  ranges:
    c: [0.1, 3]
    g: [0.01, 1000]
    h: [0.2, 2]
    R: [10, 30]
    t: [10, 100]
    N: [0.1, 1]

- id: predator_interference
  tag: ECOLOGY
  content: Predators handle their prey and get in each other's way.
  equation: 0.83*N*P/(1 + 0.058*N + 0.31*P)
  input_variables: {N: Prey density, P: Predator density}
  dummy_variables: {A: Arena depth, L: Light, h: Humidity, age: Age}
  output_variable: {F: Prey eaten}
  ranges:
    N: [1, 1000]
    P: [0.2, 50]
    A: [0.5, 5]
    L: [100, 1000]
    h: [40, 90]
    age: [2, 20]

- id: hopping
  tag: PHYSICS
  content: Electrons hop through a disordered film.
  equation: 58*w/L*exp(-(2.7e4/T)**0.25)
  input_variables: {w: Width, L: Length, T: Temperature}
  dummy_variables: {U: Bias, p: Gas pressure, f: Frequency}
  output_variable: {G: Conductance}
  ranges:
    w: [0.1, 10]
    L: [0.05, 5]
    T: [4, 400]
    U: [0.001, 0.1]
    p: [0.001, 1]
    f: [1, 100]

- id: viability_curve
  tag: PHARMACOLOGY
  content: A drug kills all but a resistant share of cells.
  equation: N*(0.072 + 0.93/(1 + (c/2.8)**1.45))
  input_variables: {N: Cells seeded, c: Drug}
  dummy_variables: {DMSO: Solvent, V: Volume, FBS: Serum, p: Age of the culture}
  output_variable: {S: Signal}
  ranges:
    N: [500, 50000]
    c: [0.03, 300]
    DMSO: [0.01, 0.5]
    V: [50, 200]
    FBS: [5, 15]
    p: [3, 20]

- id: eley_rideal
  tag: CATALYSIS
  content: A gas strikes an adsorbed partner.
  equation: 6.1e4*exp(-6840/T)*p_A*p_B/(1 + 5.6*p_A)
  input_variables: {T: Temperature, p_A: Pressure of A, p_B: Pressure of B}
  dummy_variables: {p_N: Inert pressure, Q: Flow, d: Grain size, L: Bed length}
  output_variable: {r: Rate}
  ranges:
    T: [450, 700]
    p_A: [0.005, 5]
    p_B: [0.01, 10]
    p_N: [0.1, 10]
    Q: [10, 500]
    d: [0.05, 0.5]
    L: [1, 10]

- id: apparent_dip
  tag: GEOLOGY
  content: A bed is drawn in a section that is cut aslant and stretched.
  equation: 180/pi*atan(k*tan(pi*d/180)*sin(pi*b/180))
  input_variables: {k: Vertical stretch, d: True dip in degrees, b: Angle to the strike in degrees}
  dummy_variables: {h: Thickness, z: Depth}
  output_variable: {a: Drawn dip in degrees}
  ranges:
    k: [0.5, 5]
    d: [5, 75]
    b: [10, 85]
    h: [1, 100]
    z: [10, 1000]

- id: metal_activation
  tag: BIOCHEMISTRY
  content: A kinase needs a metal ion as well as its substrate.
  equation: 5.82*E*S*M/((0.19 + S)*(1.35 + M))
  input_variables: {E: Enzyme, S: Substrate, M: Magnesium}
  dummy_variables: {K: Potassium, BSA: Albumin, V: Volume}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.1, 10]
    S: [0.005, 5]
    M: [0.05, 50]
    K: [1, 150]
    BSA: [0.01, 1]
    V: [0.1, 2]

- id: carreau
  tag: RHEOLOGY
  content: A polymer solution thins under shear.
  equation: eta_0*(1 + (lam*g)**2)**(-0.31)
  input_variables: {eta_0: Viscosity at rest, lam: Relaxation time, g: Shear rate}
  dummy_variables: {h: Gap, R: Plate radius, t: Shearing time}
  output_variable: {eta: Viscosity}
  ranges:
    eta_0: [0.1, 100]
    lam: [0.01, 3]
    g: [0.1, 1000]
    h: [0.2, 2]
    R: [10, 30]
    t: [10, 100]

- id: koutecky_levich
  tag: ELECTROCHEMISTRY
  content: Kinetics and transport both limit a rotating electrode.
  equation: A*c/(0.87 + 14.6/sqrt(w))
  input_variables: {A: Area, c: Concentration, w: Rotation}
  dummy_variables: {salt: Supporting salt, V: Volume, d: Gap, s: Scan rate}
  output_variable: {i: Current}
  ranges:
    A: [0.02, 2]
    c: [0.05, 10]
    w: [5, 1000]
    salt: [100, 1000]
    V: [10, 200]
    d: [1, 10]
    s: [1, 20]

- id: fuel_cell
  tag: ELECTROCHEMISTRY
  content: A fuel cell loses voltage to activation and resistance.
  equation: 0.812 - 0.0297*log(j) - 0.183*j + 0.0151*log(p)
  input_variables: {j: Current density, p: Oxygen pressure}
  dummy_variables: {A: Area, Q: Hydrogen excess, F: Clamping force}
  output_variable: {U: Voltage}
  ranges:
    j: [0.002, 1.8]
    p: [0.1, 5]
    A: [5, 50]
    Q: [1, 10]
    F: [1, 5]

- id: langmuir_hinshelwood
  tag: CATALYSIS
  content: Two gases adsorb on the same sites and react there.
  equation: 3.14e-2*m*p_A*p_B/(1 + 2.3*p_A + 0.47*p_B)**2
  input_variables: {m: Mass of catalyst, p_A: Pressure of A, p_B: Pressure of B}
  dummy_variables: {p_N: Inert pressure, Q: Flow, d: Grain size}
  output_variable: {r: Rate}
  ranges:
    m: [0.1, 10]
    p_A: [0.01, 10]
    p_B: [0.05, 50]
    p_N: [0.1, 10]
    Q: [10, 500]
    d: [0.05, 0.5]

- id: butler_volmer
  tag: ELECTROCHEMISTRY
  content: Current flows at an electrode that is driven from equilibrium.
  equation: 0.0186*A*c**0.55*(exp(17.3*eta) - exp(-21.6*eta))
  input_variables: {A: Area, c: Concentration, eta: Overpotential}
  dummy_variables: {rpm: Rotation, salt: Supporting salt, d: Gap}
  output_variable: {i: Current}
  ranges:
    A: [0.01, 1]
    c: [0.1, 100]
    eta: [0.005, 0.25]
    rpm: [1000, 4000]
    salt: [100, 1000]
    d: [1, 10]

- id: hepatic_clearance
  tag: PHARMACOLOGY
  content: A well-stirred liver clears unbound drug.
  equation: Q*f*C/(Q + f*C)
  input_variables: {Q: Blood flow, f: Unbound fraction, C: Intrinsic clearance}
  dummy_variables: {D: Dose, age: Age, Hb: Haemoglobin}
  output_variable: {CL: Clearance}
  ranges:
    Q: [30, 150]
    f: [0.01, 1]
    C: [10, 10000]
    D: [1, 100]
    age: [20, 70]
    Hb: [10, 17]

- id: bolus_dose
  tag: PHARMACOLOGY
  content: A drug is cleared from one compartment.
  equation: D/V*exp(-CL*t/V)
  input_variables: {D: Dose, V: Volume, CL: Clearance, t: Time}
  dummy_variables: {age: Age, h: Height, w: Water drunk}
  output_variable: {C: Concentration}
  ranges:
    D: [1, 1000]
    V: [20, 100]
    CL: [0.5, 6]
    t: [0.25, 16]
    age: [20, 70]
    h: [150, 195]
    w: [0.1, 1]

- id: creep
  tag: MATERIALS
  content: An alloy creeps under load when hot.
  equation: 4.4e3*s**4.6*exp(-31200/T)/d**0.8
  input_variables: {s: Stress, T: Temperature, d: Grain size}
  dummy_variables: {L: Gauge length, A: Section, p: Gas pressure}
  output_variable: {r: Strain rate}
  ranges:
    s: [10, 200]
    T: [850, 1150]
    d: [5, 500]
    L: [20, 100]
    A: [5, 50]
    p: [0.001, 1]

- id: tree_biomass
  tag: ECOLOGY
  content: A tree's mass follows from its trunk, height and wood.
  equation: 0.0673*rho**0.97*D**1.93*H**0.88
  input_variables: {rho: Wood density, D: Diameter, H: Height}
  dummy_variables: {s: Slope, rain: Rainfall, alt: Altitude}
  output_variable: {M: Dry mass}
  ranges:
    rho: [0.2, 1.1]
    D: [5, 200]
    H: [3, 60]
    s: [1, 30]
    rain: [800, 4000]
    alt: [10, 2000]

- id: shear_strength
  tag: GEOLOGY
  content: A soil resists shear by cohesion and friction.
  equation: A*(11.3 + s*tan(pi*f/180))
  input_variables: {A: Area, s: Normal stress, f: Friction angle in degrees}
  dummy_variables: {v: Shearing speed, h: Height, T: Temperature}
  output_variable: {F: Force at failure}
  ranges:
    A: [0.002, 0.1]
    s: [5, 800]
    f: [15, 45]
    v: [0.01, 1]
    h: [15, 40]
    T: [283, 303]

- id: ethanol_inhibition
  tag: MICROBIOLOGY
  content: Yeast is slowed by the ethanol that it makes.
  equation: 0.44*X*S/(1.6 + S)*exp(-0.029*P)
  input_variables: {X: Biomass, S: Sugar, P: Ethanol}
  dummy_variables: {V: Volume, rpm: Stirring, N: Ammonium, Zn: Zinc}
  output_variable: {r: Growth rate}
  ranges:
    X: [0.1, 20]
    S: [0.1, 200]
    P: [1, 100]
    V: [0.5, 10]
    rpm: [50, 500]
    N: [1, 10]
    Zn: [0.01, 1]

- id: thermal_lens_power
  tag: PHYSICS
  content: A laser's output sags slightly as it heats.
  equation: 0.43*P*e - 0.00031*P**2*e/w
  input_variables: {P: Pump power, e: Coupling, w: Beam width}
  dummy_variables: {L: Cavity length, Q: Coolant flow, h: Humidity}
  output_variable: {W: Output}
  ranges:
    P: [1, 200]
    e: [0.2, 1]
    w: [0.8, 5]
    L: [50, 500]
    Q: [1, 5]
    h: [20, 60]

- id: ratkowsky
  tag: MICROBIOLOGY
  content: Spoilage bacteria grow in a chilled food.
  equation: 0.0261*(T - 271.4)**2*(a_w - 0.921)
  input_variables: {T: Temperature, a_w: Water activity}
  dummy_variables: {N_0: Inoculum, m: Sample mass, fat: Fat}
  output_variable: {mu: Specific growth rate}
  ranges:
    T: [276, 305]
    a_w: [0.94, 0.999]
    N_0: [10, 10000]
    m: [10, 500]
    fat: [1, 30]

- id: ranz_marshall
  tag: TRANSPORT
  content: A drop dissolves in a stream.
  equation: D/d*(2 + 0.57*sqrt(u*d/nu)*(nu/D)**(1/3))
  input_variables: {D: Diffusivity, d: Diameter, u: Speed, nu: Kinematic viscosity}
  dummy_variables: {c: Concentration, L: Channel width}
  output_variable: {k: Transfer coefficient}
  ranges:
    D: [1.0e-10, 1.0e-08]
    d: [1.0e-05, 0.01]
    u: [0.0001, 0.1]
    nu: [3.0e-07, 3.0e-05]
    c: [0.1, 10]
    L: [0.1, 1]

- id: switching_predator
  tag: ECOLOGY
  content: A predator ignores its prey when that is rare.
  equation: 21.7*P*N**2/(1370 + N**2)
  input_variables: {P: Predators, N: Prey density}
  dummy_variables: {L: Light, h: Humidity, d: Depth}
  output_variable: {F: Prey eaten}
  ranges:
    P: [1, 30]
    N: [2, 800]
    L: [100, 1000]
    h: [40, 90]
    d: [1, 10]

- id: sphere_drag
  tag: ENGINEERING
  content: A sphere's drag coefficient, from creeping flow to a wake.
  equation: 23.6/Re + 4.3/Re**0.47 + 0.29*Re**0.02
  input_variables: {Re: Reynolds number}
  dummy_variables: {M: Mach number, rho: Density ratio, b: Blockage}
  output_variable: {C: Drag coefficient}
  ranges:
    Re: [0.3, 3000]
    M: [0.001, 0.1]
    rho: [1, 10]
    b: [0.001, 0.02]

- id: membrane_uptake
  tag: PHYSIOLOGY
  content: A solute enters cells by a carrier and by diffusion, against a rival for the carrier.
  equation: A*(7.8*S/(0.42 + S + 0.19*R) + 0.036*S)
  input_variables: {A: Membrane area, S: Solute, R: Rival solute}
  dummy_variables: {K: Potassium, V: Volume, rpm: Shaking, Ca: Calcium}
  output_variable: {J: Uptake}
  ranges:
    A: [0.1, 10]
    S: [0.02, 100]
    R: [0.1, 100]
    K: [2, 10]
    V: [0.2, 2]
    rpm: [50, 300]
    Ca: [0.5, 3]

- id: aeration
  tag: ENGINEERING
  content: Oxygen passes into a stirred tank.
  equation: 0.026*(P/V)**0.43*u**0.52
  input_variables: {P: Power, V: Volume, u: Gas speed}
  dummy_variables: {h: Probe depth, O: Dissolved oxygen, d: Sparger hole, b: Baffle width}
  output_variable: {kLa: Transfer rate}
  ranges:
    P: [10, 10000]
    V: [0.01, 2]
    u: [0.001, 0.05]
    h: [0.1, 1]
    O: [0.5, 6]
    d: [0.5, 3]
    b: [0.05, 0.12]

- id: pipe_friction
  tag: ENGINEERING
  content: A rough pipe resists a turbulent flow.
  equation: 0.11*(k/d + 68/Re)**0.25
  input_variables: {k: Roughness, d: Bore, Re: Reynolds number}
  dummy_variables: {L: Length, p: Pressure, z: Fall}
  output_variable: {f: Friction factor}
  ranges:
    k: [0.001, 1]
    d: [20, 1000]
    Re: [5000, 10000000]
    L: [10, 1000]
    p: [1, 20]
    z: [1, 50]

- id: total_binding
  tag: BINDING
  content: A radioligand binds a receptor and, weakly, everything else.
  equation: m*(214*L/(1.9 + L) + 1.27*L)
  input_variables: {m: Membrane protein, L: Ligand}
  dummy_variables: {t: Incubation, V: Volume, n: Washing time, salt: Salt}
  output_variable: {B: Counts bound}
  ranges:
    m: [0.01, 1]
    L: [0.05, 500]
    t: [60, 240]
    V: [0.1, 2]
    n: [2, 8]
    salt: [10, 300]

- id: dual_monod
  tag: MICROBIOLOGY
  content: Bacteria need both sugar and oxygen.
  equation: 0.71*X*S*O/((0.043 + S)*(0.28 + O))
  input_variables: {X: Biomass, S: Sugar, O: Oxygen}
  dummy_variables: {N: Ammonium in excess, P: Phosphate in excess, V: Volume, foam: Antifoam}
  output_variable: {r: Growth rate}
  ranges:
    X: [0.01, 10]
    S: [0.002, 5]
    O: [0.02, 8]
    N: [1, 10]
    P: [0.5, 5]
    V: [0.5, 10]
    foam: [0.01, 0.2]

- id: running_cost
  tag: PHYSIOLOGY
  content: An animal pays to stand and to run.
  equation: 10.7*M**0.684*v + 6.03*M**0.697
  input_variables: {M: Body mass, v: Speed}
  dummy_variables: {T: Air temperature, h: Humidity, t: Duration}
  output_variable: {P: Metabolic power}
  ranges:
    M: [0.02, 200]
    v: [0.1, 10]
    T: [15, 25]
    h: [30, 70]
    t: [5, 30]

- id: wilke_chang
  tag: TRANSPORT
  content: A solute diffuses in a liquid.
  equation: 7.4e-8*T*sqrt(M)/(eta*V**0.6)
  input_variables: {T: Temperature, M: Solvent's molar mass, eta: Viscosity, V: Solute's molar volume}
  dummy_variables: {c: Concentration, p: Pressure}
  output_variable: {D: Diffusivity}
  ranges:
    T: [273, 373]
    M: [18, 200]
    eta: [0.2, 50]
    V: [20, 2000]
    c: [0.001, 0.1]
    p: [1, 10]

- id: pellet_effectiveness
  tag: CATALYSIS
  content: A first-order reaction runs in a porous slab.
  equation: k*c*tanh(L*sqrt(k/D))/(L*sqrt(k/D))
  input_variables: {k: Rate constant, c: Surface concentration, L: Half thickness, D: Diffusivity}
  dummy_variables: {u: Gas speed, W: Width}
  output_variable: {r: Observed rate}
  ranges:
    k: [0.01, 10]
    c: [0.1, 10]
    L: [0.01, 1]
    D: [0.001, 0.1]
    u: [1, 10]
    W: [1, 10]

- id: weibull_survival
  tag: MICROBIOLOGY
  content: Spores survive a dose of ultraviolet light.
  equation: 0.87*N_0*exp(-(0.21*I*t)**1.7)
  input_variables: {N_0: Starting count, I: Irradiance, t: Time}
  dummy_variables: {V: Volume, T: Temperature, salt: Salt}
  output_variable: {N: Survivors}
  ranges:
    N_0: [1000, 10000000]
    I: [0.02, 0.5]
    t: [1, 25]
    V: [1, 20]
    T: [283, 303]
    salt: [1, 100]

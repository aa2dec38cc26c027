# Model-written laws of a laboratory, in the format of docs/laws.md. The forms are the field's, and
# the constants are plausible, not measured. 80 were written, and then split by a seeded shuffle.
# law_finder is developed on this half.

- id: noncompetitive_inhibition
  tag: BIOCHEMISTRY
  content: An inhibitor binds an enzyme away from its active site.
  equation: 128*E*S/((14.2 + S)*(1 + I/3.7))
  input_variables: {E: Enzyme, S: Substrate, I: Inhibitor}
  dummy_variables: {Ca: Calcium, buffer: Buffer, V: Volume}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.001, 0.1]
    S: [0.5, 500]
    I: [0.1, 100]
    Ca: [0.01, 10]
    buffer: [5, 200]
    V: [0.05, 1]

- id: metal_heat_capacity
  tag: PHYSICS
  content: A cold metal stores heat in nuclei, electrons and phonons.
  equation: n*(0.184/T**2 + 6.9*T + 0.047*T**3)
  input_variables: {n: Amount, T: Temperature}
  dummy_variables: {P: Heater power, t: Pulse length, A: Contact area}
  output_variable: {C: Heat capacity}
  ranges:
    n: [0.001, 0.1]
    T: [0.04, 40]
    P: [0.1, 10]
    t: [1, 20]
    A: [0.1, 2]

- id: real_pendulum
  tag: PHYSICS
  content: A pendulum swings wide enough to slow a little.
  equation: 2.006*sqrt(l)*(1 + a**2/52500)
  input_variables: {l: Length, a: Amplitude in degrees}
  dummy_variables: {m: Mass, r: Bob radius, p: Air pressure}
  output_variable: {T: Period}
  ranges:
    l: [0.05, 5]
    a: [2, 60]
    m: [0.05, 5]
    r: [0.005, 0.03]
    p: [0.8, 1.1]

- id: kohlrausch
  tag: ELECTROCHEMISTRY
  content: A salt conducts a little less well, per ion, when concentrated.
  equation: A*c*(149.8 - 61.3*sqrt(c))/L
  input_variables: {A: Electrode area, c: Concentration, L: Gap}
  dummy_variables: {f: Frequency, U: Voltage, V: Volume}
  output_variable: {G: Conductance}
  ranges:
    A: [0.1, 5]
    c: [0.0001, 0.05]
    L: [0.2, 5]
    f: [500, 5000]
    U: [0.01, 0.5]
    V: [10, 200]

- id: ricker_recruits
  tag: ECOLOGY
  content: Fish recruit less when the stock is dense and the water warm.
  equation: 4.6*S*exp(-0.0023*S - 0.087*T)
  input_variables: {S: Spawners, T: Water temperature}
  dummy_variables: {w: Wind, sal: Salinity, d: Depth}
  output_variable: {R: Recruits}
  ranges:
    S: [5, 2000]
    T: [4, 18]
    w: [1, 20]
    sal: [28, 36]
    d: [10, 200]

- id: dittus_boelter
  tag: ENGINEERING
  content: A turbulent flow takes heat from a pipe.
  equation: 0.0243*k*u**0.8*Pr**0.4/(d**0.2*nu**0.8)
  input_variables: {k: Conductivity, u: Speed, Pr: Prandtl number, d: Bore, nu: Kinematic viscosity}
  dummy_variables: {L: Length, p: Pressure}
  output_variable: {h: Transfer coefficient}
  ranges:
    k: [0.1, 0.7]
    u: [1, 10]
    Pr: [1, 100]
    d: [0.02, 0.3]
    nu: [2.0e-07, 2.0e-06]
    L: [5, 50]
    p: [1, 20]

- id: stern_volmer
  tag: PHOTOCHEMISTRY
  content: A dye is quenched both by collision and in a complex.
  equation: 740*P*c/((1 + 12.8*Q)*(1 + 3.1*Q))
  input_variables: {P: Lamp power, c: Dye, Q: Quencher}
  dummy_variables: {V: Volume, salt: Salt, t: Delay}
  output_variable: {F: Fluorescence}
  ranges:
    P: [0.1, 10]
    c: [0.01, 1]
    Q: [0.002, 2]
    V: [0.5, 3]
    salt: [10, 300]
    t: [0.1, 10]

- id: light_inhibition
  tag: ECOLOGY
  content: Algae photosynthesise best at a middling light.
  equation: 0.0342*B*I*exp(-I/418)
  input_variables: {B: Chlorophyll, I: Light}
  dummy_variables: {N: Nitrate, Si: Silicate, V: Volume, S: Salinity}
  output_variable: {P: Oxygen production}
  ranges:
    B: [0.1, 50]
    I: [5, 1500]
    N: [5, 50]
    Si: [5, 50]
    V: [0.1, 1]
    S: [28, 36]

- id: pump_losses
  tag: ENGINEERING
  content: A machine's cost of running has three sources.
  equation: 37*q**2.3 + 610*q**0.55 + 8.4/q**1.6
  input_variables: {q: Throughput}
  dummy_variables: {T: Room temperature, U: Supply voltage, h: Humidity}
  output_variable: {C: Cost}
  ranges:
    q: [0.01, 40]
    T: [283, 313]
    U: [210, 250]
    h: [20, 80]

- id: van_deemter
  tag: SEPARATIONS
  content: A band broadens in a packed column.
  equation: 1.7*d + 2.1*D/u + 0.064*d**2*u/D
  input_variables: {d: Particle size, D: Diffusivity, u: Speed}
  dummy_variables: {L: Column length, V: Injection, w: Bore}
  output_variable: {H: Plate height}
  ranges:
    d: [1.5, 20]
    D: [0.3, 3]
    u: [0.02, 10]
    L: [30, 250]
    V: [1, 20]
    w: [2, 5]

- id: bet_isotherm
  tag: ADSORPTION
  content: Nitrogen adsorbs in many layers.
  equation: 23.9*m*87*x/((1 - x)*(1 + 86*x))
  input_variables: {m: Sample mass, x: Relative pressure}
  dummy_variables: {V: Dead volume, t: Waiting time}
  output_variable: {v: Volume adsorbed}
  ranges:
    m: [0.05, 5]
    x: [0.002, 0.8]
    V: [5, 50]
    t: [5, 60]

- id: uncompetitive_inhibition
  tag: BIOCHEMISTRY
  content: An inhibitor binds only the complex of enzyme and substrate.
  equation: 7.36*S/(2.9 + S*(1 + I/0.061))
  input_variables: {S: Substrate, I: Inhibitor}
  dummy_variables: {BSA: Albumin, salt: Salt, V: Volume, DMSO: Solvent}
  output_variable: {v: Initial rate}
  ranges:
    S: [0.05, 200]
    I: [0.001, 1]
    BSA: [0.01, 1]
    salt: [10, 300]
    V: [0.1, 2]
    DMSO: [0.1, 2]

- id: freundlich
  tag: ADSORPTION
  content: A dye adsorbs on charcoal.
  equation: 17.3*m*c**0.41
  input_variables: {m: Charcoal, c: Dye at equilibrium}
  dummy_variables: {V: Volume, rpm: Shaking, t: Time, salt: Salt, d: Grain size}
  output_variable: {q: Amount adsorbed}
  ranges:
    m: [0.01, 10]
    c: [0.01, 100]
    V: [0.05, 1]
    rpm: [100, 500]
    t: [12, 72]
    salt: [1, 100]
    d: [0.1, 1]

- id: enzyme_temperature
  tag: BIOCHEMISTRY
  content: An enzyme is assayed below the temperature at which it unfolds.
  equation: 3.9e8*E*exp(-5230/T)*S/(0.64 + S)
  input_variables: {E: Enzyme, T: Temperature, S: Substrate}
  dummy_variables: {salt: Salt, Mg: Magnesium, V: Volume, rpm: Stirring}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.01, 1]
    T: [278, 323]
    S: [0.02, 50]
    salt: [10, 300]
    Mg: [0.1, 10]
    V: [0.1, 2]
    rpm: [100, 1000]

- id: cooperative_enzyme
  tag: BIOCHEMISTRY
  content: An allosteric enzyme binds its substrate cooperatively.
  equation: 27.3*E*S**2.4/(9.1 + S**2.4)
  input_variables: {E: Enzyme, S: Substrate}
  dummy_variables: {AMP: AMP, salt: Salt, V: Volume, DTT: Reductant}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.01, 1]
    S: [0.3, 50]
    AMP: [0.01, 1]
    salt: [10, 300]
    V: [0.1, 2]
    DTT: [0.1, 5]

- id: capillary_rise
  tag: PHYSICS
  content: A liquid climbs a narrow tube.
  equation: 203.9*s*cos(pi*a/180)/(rho*r)
  input_variables: {s: Surface tension, a: Contact angle in degrees, rho: Density, r: Radius}
  dummy_variables: {eta: Viscosity, L: Tube length, w: Wall thickness}
  output_variable: {h: Height}
  ranges:
    s: [15, 75]
    a: [5, 80]
    rho: [700, 1600]
    r: [0.02, 2]
    eta: [0.3, 30]
    L: [1, 3]
    w: [0.5, 3]

- id: tight_binding
  tag: BINDING
  content: A ligand binds so tightly that it is depleted.
  equation: (P + L + 0.34 - sqrt((P + L + 0.34)**2 - 4*P*L))/2
  input_variables: {P: Total protein, L: Total ligand}
  dummy_variables: {salt: Salt, V: Volume, Tween: Detergent}
  output_variable: {C: Complex}
  ranges:
    P: [0.05, 10]
    L: [0.05, 50]
    salt: [10, 300]
    V: [0.02, 0.5]
    Tween: [0.001, 0.1]

- id: oral_dose
  tag: PHARMACOLOGY
  content: A tablet is absorbed and then cleared.
  equation: 1.94*D/W*(exp(-0.112*t) - exp(-1.37*t))
  input_variables: {D: Dose, W: Body weight, t: Time}
  dummy_variables: {w: Water drunk, age: Age, hr: Pulse}
  output_variable: {C: Concentration}
  ranges:
    D: [5, 500]
    W: [10, 120]
    t: [0.1, 24]
    w: [0.1, 1]
    age: [10, 70]
    hr: [50, 100]

- id: two_compartments
  tag: PHARMACOLOGY
  content: A drug spreads into tissue and is then cleared.
  equation: D*(0.081*exp(-1.9*t) + 0.0147*exp(-0.094*t))
  input_variables: {D: Dose, t: Time}
  dummy_variables: {age: Age, hr: Pulse, V: Volume injected}
  output_variable: {C: Concentration}
  ranges:
    D: [1, 500]
    t: [0.05, 30]
    age: [20, 70]
    hr: [50, 100]
    V: [1, 20]

- id: ph_optimum
  tag: BIOCHEMISTRY
  content: An enzyme works only with one group protonated and another not.
  equation: 8.47*E/(1 + 10**(5.8 - pH) + 10**(pH - 8.3))
  input_variables: {E: Enzyme, pH: pH}
  dummy_variables: {S: Substrate in excess, salt: Salt, Mg: Magnesium, V: Volume}
  output_variable: {v: Rate at saturation}
  ranges:
    E: [0.01, 10]
    pH: [4, 10]
    S: [50, 500]
    salt: [10, 300]
    Mg: [0.1, 10]
    V: [0.1, 2]

- id: ordered_bisubstrate
  tag: BIOCHEMISTRY
  content: A dehydrogenase binds its coenzyme and then its substrate.
  equation: 12.6*A*B/(0.52 + 2.4*A + 0.091*B + A*B)
  input_variables: {A: Coenzyme, B: Substrate}
  dummy_variables: {Zn: Zinc, buffer: Buffer, V: Volume}
  output_variable: {v: Initial rate}
  ranges:
    A: [0.005, 5]
    B: [0.1, 100]
    Zn: [0.01, 1]
    buffer: [5, 200]
    V: [0.1, 2]

- id: second_order_decay
  tag: KINETICS
  content: A radical is lost by recombination.
  equation: c_0/(1 + 0.684*c_0*t)
  input_variables: {c_0: Starting concentration, t: Time}
  dummy_variables: {V: Volume, l: Path length, salt: Salt}
  output_variable: {c: Concentration}
  ranges:
    c_0: [0.01, 10]
    t: [0.1, 100]
    V: [0.1, 2]
    l: [0.1, 1]
    salt: [10, 300]

- id: metabolic_scaling
  tag: PHYSIOLOGY
  content: An ectotherm's metabolism depends on its size and warmth.
  equation: 2.3e10*M**0.74*exp(-7520/T)
  input_variables: {M: Body mass, T: Temperature}
  dummy_variables: {O: Oxygen, L: Light, V: Chamber volume, h: Humidity}
  output_variable: {B: Metabolic rate}
  ranges:
    M: [0.01, 100]
    T: [278, 308]
    O: [15, 25]
    L: [10, 1000]
    V: [0.5, 10]
    h: [30, 90]

- id: forster_transfer
  tag: PHOTOCHEMISTRY
  content: A donor passes its excitation to an acceptor.
  equation: 38.6*c/(1 + (r/5.4)**6)
  input_variables: {c: Labelled molecule, r: Distance}
  dummy_variables: {salt: Salt, V: Volume, g: Glycerol}
  output_variable: {F: Acceptor signal}
  ranges:
    c: [0.1, 100]
    r: [2, 10]
    salt: [10, 300]
    V: [0.02, 0.5]
    g: [1, 20]

- id: ping_pong
  tag: BIOCHEMISTRY
  content: A transaminase takes its two substrates in turn.
  equation: 63.2*E*A*B/(1.7*A + 0.38*B + A*B)
  input_variables: {E: Enzyme, A: Amino acid, B: Keto acid}
  dummy_variables: {PLP: Cofactor, salt: Salt, V: Volume}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.01, 1]
    A: [0.02, 20]
    B: [0.05, 50]
    PLP: [0.1, 1]
    salt: [10, 300]
    V: [0.1, 2]

- id: scherrer
  tag: PHYSICS
  content: Small crystals broaden a diffraction line.
  equation: 51.6*lam/(L*cos(pi*a/360))
  input_variables: {lam: Wavelength, L: Crystal size, a: Scattering angle in degrees}
  dummy_variables: {I: Tube current, t: Counting time, m: Sample mass}
  output_variable: {b: Width in degrees}
  ranges:
    lam: [0.05, 0.25]
    L: [2, 200]
    a: [10, 140]
    I: [10, 50]
    t: [0.5, 20]
    m: [0.05, 1]

- id: acid_base_catalysis
  tag: KINETICS
  content: An ester hydrolyses by acid, water and base.
  equation: c*(0.38*10**(-pH) + 2.6e-6 + 7.4e-14*10**pH)
  input_variables: {c: Ester, pH: pH}
  dummy_variables: {salt: Salt, V: Volume, rpm: Stirring, O: Oxygen}
  output_variable: {r: Rate}
  ranges:
    c: [0.1, 10]
    pH: [2, 11]
    salt: [10, 300]
    V: [0.1, 2]
    rpm: [100, 1000]
    O: [0.01, 0.3]

- id: nernst_cell
  tag: ELECTROCHEMISTRY
  content: A redox couple sets an electrode's potential.
  equation: 0.771 + 8.617e-5*T*log(ox/red)
  input_variables: {T: Temperature, ox: Oxidised form, red: Reduced form}
  dummy_variables: {A: Area, V: Volume, rpm: Stirring}
  output_variable: {E: Potential}
  ranges:
    T: [278, 353]
    ox: [0.01, 100]
    red: [0.01, 100]
    A: [0.1, 5]
    V: [10, 200]
    rpm: [50, 500]

- id: ph_and_substrate
  tag: BIOCHEMISTRY
  content: A serine protease needs its histidine unprotonated.
  equation: 93.5*S/((4.3 + S)*(1 + 10**(6.9 - pH)))
  input_variables: {S: Substrate, pH: pH}
  dummy_variables: {Ca: Calcium, salt: Salt, V: Volume, DMSO: Solvent, rpm: Stirring}
  output_variable: {v: Initial rate}
  ranges:
    S: [0.1, 100]
    pH: [5, 9]
    Ca: [0.1, 20]
    salt: [10, 300]
    V: [0.1, 2]
    DMSO: [0.1, 2]
    rpm: [100, 1000]

- id: substrate_inhibition
  tag: BIOCHEMISTRY
  content: A second molecule of substrate blocks an enzyme.
  equation: 19.4*E*S/(0.46 + S + S**2/23.5)
  input_variables: {E: Enzyme, S: Substrate}
  dummy_variables: {P: Product, Mg: Magnesium, salt: Salt, V: Volume, rpm: Stirring}
  output_variable: {v: Initial rate}
  ranges:
    E: [0.02, 2]
    S: [0.03, 300]
    P: [0.01, 10]
    Mg: [0.1, 10]
    salt: [10, 300]
    V: [0.1, 2]
    rpm: [100, 1000]

- id: ergun
  tag: ENGINEERING
  content: Water is pushed through a packed bed.
  equation: L*(0.151*u*(1 - e)**2/(e**3*d**2) + 1740*u**2*(1 - e)/(e**3*d))
  input_variables: {L: Bed depth, u: Speed, e: Voidage, d: Grain size}
  dummy_variables: {D: Column width, rho: Grain density}
  output_variable: {p: Pressure drop}
  ranges:
    L: [0.1, 3]
    u: [0.0005, 0.2]
    e: [0.3, 0.6]
    d: [0.0003, 0.02]
    D: [0.3, 2]
    rho: [1200, 4000]

- id: antagonist_shift
  tag: PHARMACOLOGY
  content: An antagonist shifts an agonist's curve to the right.
  equation: 4.2 + 88*A/(A + 0.36*(1 + B/7.9))
  input_variables: {A: Agonist, B: Antagonist}
  dummy_variables: {Ca: Calcium, m: Tissue mass, V: Bath volume, t: Equilibration}
  output_variable: {E: Response}
  ranges:
    A: [0.005, 50]
    B: [0.5, 500]
    Ca: [1, 3]
    m: [5, 50]
    V: [5, 50]
    t: [10, 60]

- id: linear_quadratic
  tag: RADIOBIOLOGY
  content: Cells survive a dose of X-rays.
  equation: 0.64*N*exp(-0.23*D - 0.031*D**2)
  input_variables: {N: Cells plated, D: Dose}
  dummy_variables: {V: Medium, t: Days of growth, FBS: Serum}
  output_variable: {S: Colonies}
  ranges:
    N: [100, 100000]
    D: [0.1, 9]
    V: [2, 10]
    t: [8, 14]
    FBS: [5, 15]

- id: lindemann
  tag: KINETICS
  content: A unimolecular reaction falls off at low pressure.
  equation: 3.8e-3*A*M/(1 + 0.072*M)
  input_variables: {A: Reactant, M: Bath gas}
  dummy_variables: {V: Volume, S: Wall area}
  output_variable: {r: Rate}
  ranges:
    A: [0.01, 10]
    M: [0.1, 1000]
    V: [0.1, 2]
    S: [1, 20]

- id: virial_gas
  tag: PHYSICS
  content: A gas is nearly ideal.
  equation: 0.08314*T*c - 1.37*c**2
  input_variables: {T: Temperature, c: Molar density}
  dummy_variables: {V: Volume, A: Wall area, t: Waiting time}
  output_variable: {p: Pressure}
  ranges:
    T: [250, 900]
    c: [0.002, 1.5]
    V: [0.1, 10]
    A: [1, 50]
    t: [5, 60]

- id: stretched_relaxation
  tag: MATERIALS
  content: Stress relaxes in a glassy polymer.
  equation: 1.92e3*e*exp(-(t/tau)**0.43)
  input_variables: {e: Strain, t: Time, tau: Relaxation time}
  dummy_variables: {w: Width, L: Length, h: Humidity}
  output_variable: {s: Stress}
  ranges:
    e: [0.0005, 0.02]
    t: [0.1, 100]
    tau: [5, 500]
    w: [2, 20]
    L: [20, 200]
    h: [10, 60]

- id: logistic_culture
  tag: MICROBIOLOGY
  content: A culture grows to its carrying capacity.
  equation: K/(1 + (K/N_0 - 1)*exp(-0.47*t))
  input_variables: {K: Capacity, N_0: Inoculum, t: Time}
  dummy_variables: {V: Volume, rpm: Shaking}
  output_variable: {N: Density}
  ranges:
    K: [1, 10]
    N_0: [0.005, 0.5]
    t: [0.5, 24]
    V: [0.1, 2]
    rpm: [100, 300]

- id: island_species
  tag: ECOLOGY
  content: Large islands near the mainland hold more species.
  equation: 13.8*A**0.27*exp(-d/940)
  input_variables: {A: Area, d: Distance}
  dummy_variables: {h: Height, rain: Rainfall, age: Age, pop: People}
  output_variable: {S: Species}
  ranges:
    A: [0.1, 1000]
    d: [5, 2000]
    h: [10, 1000]
    rain: [500, 3000]
    age: [1, 20]
    pop: [1, 1000]

- id: power_rate_law
  tag: CATALYSIS
  content: An empirical rate law for a hydrogenation.
  equation: 2.7e5*exp(-7410/T)*p_H**0.62*c**0.35*w
  input_variables: {T: Temperature, p_H: Hydrogen pressure, c: Reactant, w: Catalyst loading}
  dummy_variables: {rpm: Stirring, V: Volume, c_s: Internal standard}
  output_variable: {r: Rate}
  ranges:
    T: [320, 450]
    p_H: [1, 100]
    c: [0.01, 2]
    w: [0.1, 10]
    rpm: [800, 2000]
    V: [0.05, 1]
    c_s: [0.01, 1]

- id: glass_viscosity
  tag: MATERIALS
  content: A sphere sinks through a supercooled liquid.
  equation: 212*d**2*drho*exp(-1130/(T - 152))
  input_variables: {d: Diameter, drho: Excess density, T: Temperature}
  dummy_variables: {L: Depth, W: Vessel width, p: Pressure}
  output_variable: {u: Speed}
  ranges:
    d: [0.5, 5]
    drho: [0.1, 7]
    T: [270, 370]
    L: [50, 300]
    W: [80, 200]
    p: [1, 5]

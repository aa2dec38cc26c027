"""The worlds. `boxlab.make` draws one by name."""

__all__: list[str] = []

WORLDS = {
    "critpt": ".critpt:CritPt",
    "dad_death": ".dad:DadDeath",
    "dad_discounting": ".dad:DadDiscounting",
    "dad_location": ".dad:DadLocation",
    "death_process": ".death_process:DeathProcess",
    "dugongs": ".dugongs:Dugongs",
    "dynamical_systems": ".dynamical_systems:DynamicalSystems",
    "emotion": ".emotion:Emotion",
    "hyperbolic_temporal_discount": ".hyperbolic:TemporalDiscount",
    "irt": ".irt:ItemResponse",
    "location_finding": ".location_finding:LocationFinding",
    "lotka_volterra": ".lotka_volterra:LotkaVolterra",
    "morals": ".morals:Morals",
    "odebench": ".odebench:OdeBench",
    "peregrines": ".peregrines:Peregrines",
    "physics": ".physics:Physics",
    "physgym": ".physgym:PhysGym",
    "rat_tumor": ".rat_tumor:RatTumor",
    "rate_laws": ".rate_laws:RateLaws",
    "survival": ".survival:Survival",
    "textbook_laws": ".physgym:TextbookLaws",
}

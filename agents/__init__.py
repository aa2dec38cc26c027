"""Who experiments and answers."""

# Import paths, so that choosing one agent does not load the libraries of the others.
MODELLERS = {
    "apprentice": ".apprentice.modeller:Apprentice",
    "operon": ".symbolic.operon:Operon",
    "pysr": ".symbolic.pysr:PySR",
}

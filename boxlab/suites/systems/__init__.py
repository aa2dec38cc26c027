"""Systems of differential equations, to be recovered from runs whose starts are chosen."""

"""A posterior over formulas: their trees and prior, fits and evidence, and the search."""

"""Which subjects are fitted, and how their columns become the numbers of a regression."""

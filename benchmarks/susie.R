# Prints susieR's 95% sets for a trait, a line to a set, with the variants numbered from 0.
# The file has the trait in its first column, and a variant in each of the others.
values <- as.matrix(read.table(commandArgs(trailingOnly = TRUE)[1]))
fit <- susieR::susie(values[, -1], values[, 1])
for (set in fit$sets$cs) cat(set - 1, "\n")

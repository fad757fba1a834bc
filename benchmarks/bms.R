# BMS at the settings of Azadeh et al. Prints a row for each response: seconds, then the
# inclusion probabilities.
library(BMS)
folder <- commandArgs(trailingOnly = TRUE)[1]
terms <- read.delim(file.path(folder, "covariates.tsv"))[, -1]
set.seed(0)
for (y in read.delim(file.path(folder, "responses.tsv"))[, -1]) {
  seconds <- system.time(fit <- bms(
    cbind(y, terms), burn = 10000, iter = 20000, g = 576, mprior = "uniform", mcmc = "bd",
    user.int = FALSE
  ), gcFirst = FALSE)[["elapsed"]]
  cat(seconds, coef(fit, order.by.pip = FALSE)[, "PIP"], "\n")
}

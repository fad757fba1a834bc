"""The works that methods paragraphs cite."""

_WORKS = {
    "Arroyo Relión et al. 2019": "Network classification with applications to brain connectomics. "
    "Annals of Applied Statistics.",
    "Azadeh et al. 2016": "Integrative Bayesian analysis of neuroimaging-genetic data with "
    "application to cocaine dependence. NeuroImage.",
    "Guha and Rodriguez 2020": "Bayesian regression with undirected network predictors with an "
    "application to brain connectome data. Journal of the American Statistical Association.",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat for "
    "assessing convergence of MCMC. Bayesian Analysis.",
    "Zanella and Roberts 2019": "Scalable importance tempering and Bayesian variable selection. "
    "Journal of the Royal Statistical Society, Series B.",
}


def cited_in(text: str) -> list[str]:
    return [f"{citation}. {work}" for citation, work in _WORKS.items() if citation in text]

"""The options of a simulation study, and its row in the registry."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bnsp_dask.analysis import Analysis
from bnsp_dask.network.evaluation.validation.settings import METHODS_HELP, Methods
from bnsp_dask.network.settings import DEFAULT_MODEL, NetworkSettings, SamplingSettings
from bnsp_dask.options import Checked, option, tables_of


class Case(Checked):
    """A design to simulate. `docs/studies.md` describes the fields."""

    nodes: int = Field(default=20, ge=3, le=400)
    subjects: int = Field(default=70, ge=10, le=100_000)
    test_subjects: int = Field(default=200, ge=2, le=10_000)
    true_rank: int | None = Field(default=None, ge=1, le=30)  # None: every edge has its own effect
    node_sparsity: float = Field(default=0.5, ge=0, le=1)
    edge_sparsity: float = Field(default=0.0, ge=0, le=1)
    noise_sd: float = Field(default=1.0, ge=1e-3, le=1e6)
    weights: Literal["normal", "modular", "joined"] = "normal"
    rank: int = Field(default=5, ge=1, le=30)
    data: str | None = None  # the case whose random numbers it shares

    @model_validator(mode="after")
    def _is_one_design(self) -> Self:
        if self.true_rank and self.edge_sparsity:
            raise ValueError("edge_sparsity would spoil true_rank; give one or the other")
        return self

    @property
    def edges(self) -> int:
        return self.nodes * (self.nodes - 1) // 2


class StudySettings(SamplingSettings):
    cases: Annotated[dict[str, Case], tables_of(Case)] = option(
        ..., "The designs to simulate, by name.", min_length=1
    )
    repeats: int = option(5, "Data sets to simulate for each case.", ge=1, le=1000)
    methods: Methods = option(("bnsp", "ridge", "lasso"), METHODS_HELP)

    @classmethod
    def as_stored(cls, stored: Mapping[str, Any]) -> Self:
        cases = {name: Case.model_construct(**case) for name, case in stored["cases"].items()}
        return super().as_stored({**stored, "cases": cases})

    def of_fit(self, case: Case, seed: int) -> NetworkSettings:
        sampling = self.model_dump(include=set(SamplingSettings.model_fields))
        return NetworkSettings.of(sampling | {"response": "y", "rank": case.rank, "seed": seed})

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.cases), self.repeats, len(self.methods)


ANALYSIS = Analysis(
    name="study",
    summary="Simulate network data with a known truth, and score several methods on it.",
    package=__package__,
    function="study",
    kind="study result",
    settings=StudySettings,
    dimension=None,
    changes=(DEFAULT_MODEL,),
)

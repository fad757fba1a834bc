"""The record of an analysis, and the root attributes that all results share."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, field_validator

from bnsp_dask.errors import ConvergenceWarning, warn
from bnsp_dask.options import CohortInput, Command, Execution, FitChanges, Output, Settings

SCANS_AND_CODES = (
    "bad scans are left out or weigh less, numbered sites are categorical, and dominant and "
    "recessive refer to the minor allele"
)
DEPENDENCE = "the scans of one person or one family are dependent"


@dataclass(frozen=True)
class Analysis:
    """An analysis's row in the registry. Its folder's `settings.py` holds it as `ANALYSIS`.

    The folder's other modules are loaded only when they are needed:

    =========  ================================================================================
    variables  `VARIABLES`, the table of its store, and `Attributes`, a `ResultAttributes`
    fit        the public function, and `Fit`, a `fitting.BaseFit`
    tables     `describe` for `bnsp info`, `export_files`, and `Queries` for `.bnsp`
    plots      the figures in its `__all__`, if any, for `bnsp.plots`
    report     `content`, for the page
    =========  ================================================================================
    """

    name: str  # of its command, and of its tables in a pipeline file
    summary: str
    package: str
    function: str
    kind: str  # of its store
    settings: type[Settings]
    dimension: str | None  # on which its cohort's values lie; None if it takes no cohort
    other_commands: tuple[Command, ...] = ()
    # A clause for each change, since format 1, to what the same inputs and settings give.
    changes: tuple[str, ...] = ()
    fit_changes: type[FitChanges] = FitChanges  # the options that change its cohort

    @property
    def revision(self) -> int:
        return 1 + len(self.changes)

    @property
    def command(self) -> Command:
        function, models = f"{self.package}.fit:{self.function}", (self.settings, Output, Execution)
        if self.dimension is None:
            return Command(None, self.summary, function, models)
        return Command(
            self.name,
            self.summary,
            function,
            (CohortInput, models[0], self.fit_changes, *models[1:]),
        )

    def load(self, module: Literal["variables", "fit", "tables", "plots", "report"]) -> Any:
        return importlib.import_module(f"{self.package}.{module}")

    def attributes(self, result: Any) -> "ResultAttributes":
        """Read a result's attributes, as this analysis's record."""
        return self.load("variables").Attributes.of(result)


class ResultAttributes(BaseModel):
    """The root attributes that every result has. `storage/README.md` says what they mean."""

    # A space adds attributes of its own, and so may the user.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    kind: str
    format_version: int
    settings: Settings
    revision: int = 1
    input_fingerprint: str
    fingerprint: str
    versions: dict[str, str]
    converged: bool
    convergence_faults: list[str]
    fitted_fdr: float | None = None  # the fit's own level, once a query has chosen another

    @classmethod
    def of(cls, result: Any) -> Self:
        """Read a dataset's attributes."""
        return cls.model_validate(result.attrs)

    @field_validator("settings", mode="before")
    @classmethod
    def _trust_settings(cls, stored: Mapping[str, Any]) -> Settings:
        model: Any = cls.model_fields["settings"].annotation
        return model.as_stored(stored)

    @property
    def remedy(self) -> str:
        """What to do if the fit has not converged."""
        return ""

    @property
    def verdict(self) -> str:
        """Whether the fit has converged, for `bnsp info`."""
        return "yes" if self.converged else f"NO: {'; '.join(self.convergence_faults)}"

    def list_cautions(self, result: Any) -> list[str]:
        """Say, a sentence each, what limits the conclusions that can be drawn from the result."""
        return []

    def warn_unless_converged(self, heading: str = "") -> None:
        if not self.converged:
            faults = "; ".join(self.convergence_faults)
            message = f"The fit has not converged: {faults}. Do not report it. {self.remedy}"
            warn(ConvergenceWarning(heading + message.strip()))

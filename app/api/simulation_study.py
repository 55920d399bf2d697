"""The function that reruns the paper's simulation study."""

from typing import Any

from remwatch.batch.simulation_study import SimulationStudyResult, run_simulation_study
from remwatch.batch.simulation_study_report import write_study_report
from remwatch.plotting.html_report import check_writable
from remwatch.settings.base import document_settings
from remwatch.settings.simulation import SimulationStudySettings


@document_settings(SimulationStudySettings)
def simulation_study(**settings: Any) -> SimulationStudyResult:
    """Simulate the paper's four scenarios, and analyse each history with the change test and all types of window.

    Args:
        **settings: The settings listed below. With `out`, the paper's figures are written as an HTML report.

    Returns:
        One row per scenario, method and effect, with the mean estimate, standard error, bias and coverage.

    Example:
        >>> import remwatch
        >>> result = remwatch.simulation_study(histories=2, events=5000)
        >>> result.table["scenario"].unique().to_pylist()
        ['constant', 'cyclic', 'gradual', 'mixed']
    """
    parsed_settings = SimulationStudySettings.from_keywords(**settings)
    if parsed_settings.out:
        check_writable(parsed_settings.out)
    result = run_simulation_study(parsed_settings)
    if parsed_settings.out:
        write_study_report(result, parsed_settings.out)
    return result

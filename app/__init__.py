"""A streaming engine for relational event models.

The functions mirror the commands: `fit`, `test`, `windows`, `analyze`, `check`, `stats`, `simulate`, `load`, `query`
and `watch`. `Monitor` processes batches of events that a program passes to it. `help()` on any of them lists its
settings. Every error in the input or the settings is a subclass of `InputError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from remwatch.version import __version__ as __version__

# Each public name is listed twice: as an import for type checkers, and in a table from which it is imported on first
# use, so that the command line starts without numba and DuckDB. Type checkers must not see `__getattr__`, or they would
# accept any misspelled name.
if TYPE_CHECKING:
    from remwatch.api.analysis import analyze as analyze
    from remwatch.api.analysis import check as check
    from remwatch.api.analysis import fit as fit
    from remwatch.api.analysis import stats as stats
    from remwatch.api.analysis import test as test
    from remwatch.api.analysis import windows as windows
    from remwatch.api.effect_catalog import effects as effects
    from remwatch.api.kafka_replay import replay as replay
    from remwatch.api.monitor import watch as watch
    from remwatch.api.push_monitor import Monitor as Monitor
    from remwatch.api.simulation import simulate as simulate
    from remwatch.api.simulation_study import simulation_study as simulation_study
    from remwatch.api.store import load as load
    from remwatch.api.store import query as query
    from remwatch.batch.analysis_result import Analysis as Analysis
    from remwatch.batch.check_results import Checks as Checks
    from remwatch.batch.simulation import Simulation as Simulation
    from remwatch.engine.errors import DataError as DataError
    from remwatch.engine.errors import EstimationError as EstimationError
    from remwatch.engine.errors import FormulaError as FormulaError
    from remwatch.engine.errors import InputError as InputError
    from remwatch.engine.errors import LimitExceededError as LimitExceededError
    from remwatch.engine.errors import ServiceUnavailableError as ServiceUnavailableError
    from remwatch.engine.errors import SettingsError as SettingsError
    from remwatch.engine.errors import StoreError as StoreError
    from remwatch.engine.model.custom_terms import term as term
    from remwatch.monitoring.results import Bulletin as Bulletin
    from remwatch.monitoring.results import News as News
    from remwatch.results import Result as Result
else:
    _NAMES_BY_MODULE = {
        "api.analysis": ["analyze", "check", "fit", "stats", "test", "windows"],
        "api.effect_catalog": ["effects"],
        "api.kafka_replay": ["replay"],
        "api.monitor": ["watch"],
        "api.push_monitor": ["Monitor"],
        "api.simulation": ["simulate"],
        "api.simulation_study": ["simulation_study"],
        "api.store": ["load", "query"],
        "batch.analysis_result": ["Analysis"],
        "batch.check_results": ["Checks"],
        "batch.simulation": ["Simulation"],
        "engine.errors": [
            "DataError",
            "EstimationError",
            "FormulaError",
            "InputError",
            "LimitExceededError",
            "ServiceUnavailableError",
            "SettingsError",
            "StoreError",
        ],
        "engine.model.custom_terms": ["term"],
        "monitoring.results": ["Bulletin", "News"],
        "results": ["Result"],
    }
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

    def __getattr__(name):
        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]

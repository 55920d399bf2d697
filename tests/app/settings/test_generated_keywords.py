"""Type checkers verify the keywords of the public functions, and the names that remwatch exports."""

import subprocess
import sys

import remwatch

from support import REPOSITORY_ROOT


def test_mypy_reports_only_invalid_keywords_and_names(tmp_path):
    valid_lines = [
        "import remwatch",
        "remwatch.windows('e.csv', 'inertia()', width='6h', overlap=0.5, time=1, likelihood='ordinal').to_arrow()",
        "remwatch.analyze('e.csv', width=['2h', 600], k=range(2, 5), out='r.html').fit.notes",
        "remwatch.simulate(model='inertia()', parameters=[-3, 0.1]).events",
        "remwatch.stats('e.csv', at=5).run",
        "remwatch.Monitor(width=5, store='s.duckdb').feed([]).alerts",
        *(f"remwatch.{name}" for name in remwatch.__all__),
    ]
    invalid_lines = [
        "remwatch.fit('e.csv', widht=3)",
        "remwatch.Monitor(likelihood='ordnal')",
        "remwatch.fitt('e.csv')",
    ]
    lines = valid_lines + invalid_lines
    program = tmp_path / "program.py"
    program.write_text("\n".join(lines))

    command = [sys.executable, "-m", "mypy", program]
    report = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY_ROOT).stdout

    reported_lines = set()
    for message in report.splitlines():
        if ": error:" in message:
            path, line_number, _ = message.split(":", 2)
            assert path.endswith(program.name), report
            reported_lines.add(lines[int(line_number) - 1])
    assert reported_lines == set(invalid_lines), report

"""Tables and notes as JSON and HTML."""

import io

import pyarrow as pa
import pytest

from remwatch.formatting.tables import format_html, write_json


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([], "[]\n"),
        ([[]], "[]\n"),
        ([[1.5], [], [float("nan"), 2.0]], '[\n{"x": 1.5},\n{"x": null},\n{"x": 2.0}\n]\n'),
    ],
)
def test_json_joins_tables_into_one_array(batches, expected):
    output = io.StringIO()
    write_json([pa.table({"x": values}) for values in batches], output)
    assert output.getvalue() == expected


def test_html_shows_references_as_code_and_escapes_data():
    html = format_html("Set `outcome='<b>'` for '`time`' & <i>.", pa.table({"actor": ["`time`"]}))
    assert "<p>Set <code>outcome=&#x27;&lt;b&gt;&#x27;</code> for &#x27;`time`&#x27; &amp; &lt;i&gt;.</p>" in html
    assert "<td>`time`</td>" in html

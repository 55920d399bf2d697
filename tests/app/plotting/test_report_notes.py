"""Reports show the settings that notes name as code, and users' data as text."""

from remwatch.plotting.html_report import ReportSection, write_report


def test_report_formats_references_only_in_notes_and_remarks(tmp_path):
    table = [["name", "remark"], ["`time`<i>", "<i> see `ties`"]]
    path = tmp_path / "report.html"
    write_report("Title", ["sender `end`<i>"], [ReportSection("Data", ["<i> Set `begin=0`."], table=table)], path)
    page = path.read_text("utf-8")
    assert "<p>&lt;i&gt; Set <code>begin=0</code>.</p>" in page
    assert "<td>&lt;i&gt; see <code>ties</code></td>" in page
    assert "<td>`time`&lt;i&gt;</td>" in page
    assert "<p>sender `end`&lt;i&gt;</p>" in page

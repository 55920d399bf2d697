"""The files that the scripts in tools/ generate are current."""

import runpy

import pytest

from remwatch.settings.references import SETTING_NAMES

from support import REPOSITORY_ROOT


@pytest.mark.parametrize(
    "script_name", ["generate_effect_reference.py", "generate_keywords.py", "generate_option_reference.py"]
)
def test_generated_file_matches_its_generator(script_name):
    script = runpy.run_path(str(REPOSITORY_ROOT / "tools" / script_name))
    actual = script["OUTPUT_PATH"].read_text("utf-8")
    assert actual == script["generate_content"](), f"The file is out of date. Run: python tools/{script_name}"


def test_option_reference_lists_every_setting():
    page = (REPOSITORY_ROOT / "docs" / "options.md").read_text("utf-8")
    assert [name for name in SETTING_NAMES if f"| `{name}` |" not in page] == []

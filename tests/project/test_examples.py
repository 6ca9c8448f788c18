import subprocess
import sys
from pathlib import Path

import pytest
from project.optional import skip_without_optional_libraries

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_an_example_runs_and_prints_a_result(script, tmp_path):
    skip_without_optional_libraries(script.read_text("utf-8"))
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip()

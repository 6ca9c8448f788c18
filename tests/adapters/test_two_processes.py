import pytest
from adapters.two_processes import everything
from scale.processes import run_in_processes


@pytest.mark.slow
def test_every_adapter_matches_the_plain_loop_in_two_processes(tmp_path):
    for library in ("lightning", "transformers", "accelerate"):
        pytest.importorskip(library)
    run_in_processes(everything, 2, tmp_path)

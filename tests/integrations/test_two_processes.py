import pytest
from gradients.processes import run_in_processes
from integrations.two_processes import everything


@pytest.mark.slow
def test_every_adapter_matches_the_plain_loop_in_two_processes(tmp_path):
    for library in ("lightning", "transformers", "accelerate", "trl"):
        pytest.importorskip(library)
    run_in_processes(everything, 2, tmp_path)

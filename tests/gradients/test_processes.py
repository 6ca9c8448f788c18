import pytest
from gradients.processes import run_in_processes
from gradients.rank_checks import everything


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_processes_give_the_single_process_gradient(count, tmp_path):
    run_in_processes(everything, count, tmp_path)

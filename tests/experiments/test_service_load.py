import pytest

import dmp_jax as dmp
from support import quick_fit

pytest.importorskip("uvicorn")


@pytest.mark.slow
def test_no_case_is_lost_when_one_of_two_workers_is_killed():
    from experiments.service_load import measure

    x, y, modalities = dmp.datasets.heart()
    model = quick_fit(x, y, modalities, method=dmp.baselines.FixedOrder(), budget=120)
    figures = measure(model, x, cases=200, clients=8)
    assert (figures["lost"], figures["unlike the replay"]) == (0, 0)
    assert figures["requests"] > 5 * 200

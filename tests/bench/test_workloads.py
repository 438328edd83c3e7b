from mlpcore.bench.problem import Problem
from mlpcore.bench.workloads import GPU_ROWS, STANDARD, Case, plan


def test_operations_count_the_products():
    default = STANDARD["default"]  # 20 × 100 and 100 × 2 weights.
    assert Case(default, "inference", 16).operations == 2 * 2200 * 16
    assert Case(default, "training", 200).operations == (6 * 2200 - 2 * 2000) * 200
    assert Case(default, "steps", 200).operations == (6 * 2200 - 2 * 2000) * 200 + 2 * 2200


def test_a_workload_without_a_batch_is_not_trained():
    cases = plan([STANDARD["policy"], STANDARD["wide"]], ["inference", "training"], 1e9, gpu=False)
    assert [(case.workload.name, case.mode, case.rows) for case in cases] == [
        ("policy", "inference", 1),
        ("wide", "inference", 1024),
        ("wide", "training", 256),
    ]
    assert cases[-1].steps >= 16


def test_a_gpu_also_gets_many_rows_that_fit_in_memory():
    cases = plan([STANDARD["wide"]], ["inference", "training"], 1e11, gpu=True)
    assert [case.rows for case in cases] == [1024, GPU_ROWS, 256, GPU_ROWS]
    assert max(4 * 784 * case.rows * case.steps for case in cases) < 2**31


def test_weights_have_the_keys_of_a_torch_sequential():
    weights = Problem(Case(STANDARD["head"], "inference", 1)).weights
    assert {key: value.shape for key, value in weights.items() if "weight" in key} == {
        "0.weight": (512, 384),
        "1.weight": (512,),
        "3.weight": (512, 512),
        "4.weight": (512,),
        "6.weight": (5, 512),
    }

from threadpoolctl import threadpool_info, threadpool_limits

from dabounds.compute.workers import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_every_blas_keeps_to_one_thread_and_then_gets_its_own_count_back():
    with one_blas_thread():
        assert blas_threads() == {1}
    with threadpool_limits(2, user_api="blas"):
        with one_blas_thread():
            assert blas_threads() == {1}
        assert blas_threads() == {2}

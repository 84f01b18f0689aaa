from threadpoolctl import ThreadpoolController

from fcmseg.backends import run_on
from fcmseg.blas import _controller, one_blas_thread


def blas_threads():
    return {library["num_threads"] for library in _controller.select(user_api="blas").info()}


def test_the_limit_lasts_until_the_last_of_overlapping_fits_ends():
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        assert run_on("cpu", 1, lambda _: blas_threads()).value == {1}
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}

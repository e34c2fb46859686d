import multiprocessing
import os
import signal
import sys

import pytest
import torch

from dabounds.report.forking import forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_each_piece_of_work_has_a_process_of_its_own():
    with forked([os.getpid, os.getpid]) as results:
        assert len({os.getpid(), *(result() for result in results)}) == 3


def test_torch_works_in_a_copy_after_its_threads_have_run_here():
    def work():
        return torch.ones(600, 600).exp() @ torch.eye(600)

    expected = work()
    threads = torch.get_num_threads()
    with forked([work]) as (result,):
        assert torch.equal(result(), expected)
    assert torch.get_num_threads() == threads


def test_an_error_is_raised_here_and_printed_nowhere(capfd):
    with forked([lambda: 1 / 0]) as (result,), pytest.raises(ZeroDivisionError):
        result()
    assert capfd.readouterr() == ("", "")


def test_the_work_of_a_process_that_dies_is_done_here():
    parent = os.getpid()
    with forked([lambda: "here" if os.getpid() == parent else os._exit(1)]) as (result,):
        assert result() == "here"


def test_no_process_outlives_an_interrupt():
    before = multiprocessing.active_children()
    with pytest.raises(KeyboardInterrupt), forked([signal.pause]):
        raise KeyboardInterrupt
    assert set(multiprocessing.active_children()) <= set(before)

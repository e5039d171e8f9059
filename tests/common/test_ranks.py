"""The collectives, between two real processes, in each kind of process group."""

import subprocess
import sys
import weakref

import pytest
import torch
import torch.distributed as dist

from fastaug.common import ranks


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(error):
    raise error


def use_every_collective(rank):
    assert ranks.summed(torch.tensor([rank + 1.0])).tolist() == [3]
    assert ranks.on_any_rank(rank == 1) and not ranks.on_any_rank(False)
    ranks.barrier()
    assert ranks.from_all_ranks({"rank": rank}) == [{"rank": 0}, {"rank": 1}]
    calls = []
    assert ranks.from_first_rank(lambda: calls.append(None) or rank + 7) == 7
    assert len(calls) == (rank == 0)
    with pytest.raises(FileNotFoundError, match="gone"):
        ranks.from_first_rank(lambda: fail(FileNotFoundError(2, "gone")))
    with pytest.raises(RuntimeError if rank else Unpicklable, match="this and that"):
        ranks.from_first_rank(lambda: fail(Unpicklable("this", "that")))
    with pytest.raises(Exception, match=r"pickle|local object"):
        ranks.from_first_rank(lambda: lambda: None)


def be_a_rank(rank, folder):
    # Like NCCL's, a "cuda:gloo" group has no back end for the CPU; unlike it, it starts without a driver.
    for number, backend in enumerate(["cuda:gloo", "gloo", "cuda:gloo"]):
        dist.init_process_group(backend, init_method=f"file://{folder}/{number}", rank=rank, world_size=2)
        if backend != "gloo":
            with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
                dist.all_reduce(torch.ones(1))
        use_every_collective(rank)
        groups = [weakref.ref(group) for group in ranks._host_groups.values()]
        assert len(groups) == (backend != "gloo")
        dist.destroy_process_group()
        assert not any(group() for group in groups)


def test_collectives_work_whether_or_not_the_group_carries_cpu_tensors(tmp_path):
    both = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [process.wait(100) for process in both] == [0, 0]
    finally:
        for process in both:
            process.kill()


def test_one_process_just_calls_the_function():
    unpicklable = lambda: None  # noqa: E731
    assert ranks.from_first_rank(lambda: unpicklable) is unpicklable


if __name__ == "__main__":
    be_a_rank(int(sys.argv[1]), sys.argv[2])

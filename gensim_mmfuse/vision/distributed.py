"""Data parallelism over the processes that `torchrun` starts."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist

# A rank whose images were cached waits for the whole computation of the others.
_PROCESS_GROUP_TIMEOUT = datetime.timedelta(days=30)


class ProcessGroup(NamedTuple):
    """The rank of this process, and the number of processes."""

    rank: int = 0
    size: int = 1

    def select_device(self, name: str) -> str:
        """Return this rank's GPU if `name` is "auto" or "cuda" and there are several ranks, otherwise `name`."""
        if self.size > 1 and name in ("auto", "cuda") and torch.cuda.is_available():
            return f"cuda:{int(os.environ.get('LOCAL_RANK', self.rank)) % torch.cuda.device_count()}"
        return name

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Return the `item` of every rank, in rank order."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item)
        return items


@contextlib.contextmanager
def get_process_group() -> Iterator[ProcessGroup]:
    """Join the process group of a `torchrun` job, or yield rank 0 of 1 if there is none."""
    if not dist.is_torchelastic_launched() and not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        yield ProcessGroup()
        return
    dist.init_process_group("gloo", timeout=_PROCESS_GROUP_TIMEOUT)  # only means are sent, so gloo suffices for GPUs
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()

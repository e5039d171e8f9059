"""Runs the example $EXAMPLE as one rank, and saves the labels that reached its loss and its last weights.

Lightning starts its other ranks by running `sys.argv` again, so that must go on naming this file.
"""

import gc
import os
from pathlib import Path

import torch
import torch.distributed.nn  # before there is a group for its default arguments to keep
import torch.nn.functional as F

batches, held_out, ranks, groups, cross_entropy = [], [], set(), set(), F.cross_entropy


def watched(logits, labels):
    if logits.requires_grad:
        batches.append(labels.tolist())
    else:
        held_out.append((labels, cross_entropy(logits, labels, reduction="none")))
    ranks.add(torch.distributed.get_rank())
    groups.add(torch.distributed.group.WORLD)
    return cross_entropy(logits, labels)


F.cross_entropy = watched
example = {"__name__": "__main__"}
exec(Path(os.environ["EXAMPLE"]).read_text(), example)
(rank,) = ranks
weights = list(example["model"].parameters())
torch.save({"batches": batches, "held_out": held_out, "weights": weights}, f"rank{rank}.pt")

# Neither library frees the group, and torch's gloo threads may abort a process that exits while they live.
example.clear()
gc.collect()
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
groups.clear()

"""Checking a graph that was defined for a GPU, on a machine that may have none."""

import torch


def gpu_operators(define, feed):
    """Serialise the graph, check it against DALI's registries, and name its operators on the GPU."""
    from nvidia.dali import ops

    from fastaug.kernels.dali.graph import Graph

    pipeline = Graph(define, feed, 16, 1, torch.device("cuda")).pipeline
    assert pipeline.serialize()
    registry = {"cpu": ops.cpu_ops(), "mixed": ops.mixed_ops(), "gpu": ops.gpu_ops()}
    names = set()
    for operator in pipeline._ops:
        name, place = operator._op.schema.Name(), operator._op.device
        assert name in registry[place], f"DALI has no {name} for {place}"
        if place == "cpu":
            assert all(node.device == "cpu" for node in operator.inputs), f"{name} takes data off the GPU"
        else:
            names.add(name)
    assert [node.device for node in pipeline._graph_outputs] == ["gpu"]
    return names

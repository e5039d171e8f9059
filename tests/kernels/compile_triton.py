"""Compile the Triton kernels for one compute capability, with no GPU, and print a JSON row for each.

Usage: python -m tests.kernels.compile_triton 80

The back end is called as usual. Only the driver and the launch itself are left out, so Triton binds and
specialises the same arguments that it would on a card.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import fastaug as fa
from fastaug.augment.color import PillowColorJitter
from fastaug.augment.convert.torchvision_augmix import TorchvisionAugMix
from fastaug.kernels import dispatch, masks
from fastaug.kernels.draws import derive_seed
from fastaug.kernels.masks import seeds_for
from fastaug.kernels.plan import Erase, FramePlan, MixPlan, Plan
from fastaug.kernels.triton import backend as triton_backend
from fastaug.kernels.triton import draws as triton_draws
from fastaug.kernels.triton.rectifier import rectify


def intercept_launches(capability):
    compiled, run = {}, triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        compiled[kernel.hash] = kernel

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    triton_backend.check_device = lambda device: None
    return compiled


def call_everything(count, size, first):
    """Every kernel with all stages and with none, and every dtype, layout and number of channels."""
    color = torch.zeros(count + first, *size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)[first:]
    grey = torch.zeros(count + first, 1, *size)[first:]
    index = torch.zeros(count + first, dtype=torch.int64)[first:]
    every_stage = fa.Compose(
        [fa.RandomCrop(size, 1), fa.RandomHorizontalFlip(), fa.AugMix(), fa.Cutout(), fa.Normalize(0.5, 0.5)]
    )
    for transform, images, options in [
        (every_stage, color, {"index": index, "dtype": torch.bfloat16}),
        (fa.Op("equalize"), grey.half(), {}),
        (PillowColorJitter(hue=0.1), color, {}),
        (TorchvisionAugMix(), color, {}),
        (fa.Compose([]), color, {"channels_last": False, "dtype": torch.float64}),
        (fa.Resize(size), color, {"index": index}),
        (fa.Resize(size), grey.double(), {"dtype": torch.float32}),
    ]:
        dispatch.execute(transform.plans(images), images, backend="triton", **options)
    whole, ids = torch.tensor([0, 0, *size]).expand(count, 4), torch.arange(count)
    frame, flip = FramePlan(size, whole, whole.double(), (ids + 2) % 3), ids % 2 == 0
    for images, mode in [(color, Erase.NOISE), (grey, Erase.CONSTANT)]:
        erase = Plan(size, flip=flip, erase=whole[:, None], erase_mode=mode, erase_keys=ids)
        dispatch.execute([frame, erase], images, backend="triton")
    dispatch.mix(MixPlan(ids, flip / 2, boxes=whole), color, backend="triton")
    for mixer, images in [(fa.ResizeMix(2), color.bfloat16()), (fa.Mixup(2), grey.byte())]:
        dispatch.mix(mixer.plan(images), images, backend="triton")
    for mixer in (fa.CutMix(2), fa.RMix(2)):
        masks.in_triton(mixer.recipe(), seeds_for(first), index[:1], size)
    triton_draws.uniform(derive_seed(first), index, size[0])
    triton_draws.flat_dirichlet(derive_seed(first), index, size[0])
    triton_draws.boxes(derive_seed(first), index, torch.tensor([size]).double(), (0.1, 1.0), (0.5, 2.0))
    triton_draws.hashes(derive_seed(first), index)
    values, gate = (torch.zeros(count, *size, 16).half().permute(0, 3, 1, 2) for _ in range(2))
    rectify(values.clone(), values, gate, torch.ones(16), torch.ones(16), gate, relu=True)


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {
        "name": kernel.name,
        **{key.lower(): int(value) for key, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)},
        "target": re.search(r"\.target sm_(\d+)", kernel.asm["ptx"])[1],
        "instructions": sorted(
            set(re.findall(r"\b(?:fma|div|ld\.global|bar|barrier)\.[\w.]+", kernel.asm["ptx"]))
        ),
    }


if __name__ == "__main__":
    kernels = intercept_launches(int(sys.argv[1]))
    call_everything(4, (32, 32), first=0)
    needed = len(kernels)
    call_everything(1, (1, 2), first=1)
    call_everything(3, (33, 47), first=3)
    print(
        json.dumps({"kernels": [describe(each) for each in kernels.values()], "again": len(kernels) - needed})
    )

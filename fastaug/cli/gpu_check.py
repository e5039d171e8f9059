"""Whether this build of torch has code for the machine's NVIDIA cards."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence

import torch

Capability = tuple[int, int]
V100_INSTALL = (
    'pip install --force-reinstall "torch==2.14.*" torchvision '
    "--index-url https://download.pytorch.org/whl/cu126"
)
_OLDEST_IN_CUDA_13 = (7, 5)


def runs_on(architectures: Sequence[str], capability: Capability) -> bool:
    """Machine code ("sm_80") also serves later minor versions, and PTX ("compute_80") all later cards."""
    for architecture in architectures:
        if match := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture):
            built = int(match[2]), int(match[3])
            portable = match[1] == "compute" and not match[4]
            if built == capability or (
                built < capability and match[4] != "a" and (portable or built[0] == capability[0])
            ):
                return True
    return False


def _cards_of_the_driver() -> list[tuple[str, Capability]]:
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    found = re.findall(r"^(.+), (\d+)\.(\d+)$", listing, re.MULTILINE)
    return [(name, (int(major), int(minor))) for name, major, minor in found]


def cards() -> Iterator[tuple[str, str | None]]:
    """Each card, and what keeps torch from using it, if anything."""
    seen = torch.cuda.is_available()
    if seen:
        numbers = range(torch.cuda.device_count())
        found = [(torch.cuda.get_device_name(n), torch.cuda.get_device_capability(n)) for n in numbers]
    else:
        found = _cards_of_the_driver()
    for name, capability in found:
        build = f"torch {torch.__version__}"
        if seen and (torch.version.hip or runs_on(torch.cuda.get_arch_list(), capability)):
            problem = None
        elif seen:
            problem = f"{build} has no code for it, only for {' '.join(torch.cuda.get_arch_list())}"
        elif torch.version.cuda is None:
            problem = f"{build} was built without CUDA"
        else:
            problem = (
                f"{build} cannot see it; check CUDA_VISIBLE_DEVICES, "
                f"and that the driver supports CUDA {torch.version.cuda}"
            )
        if problem and capability < _OLDEST_IN_CUDA_13:
            problem += f". A card of this age, such as a V100, needs: {V100_INSTALL}"
        yield f"{name} (sm_{capability[0]}{capability[1]})", problem

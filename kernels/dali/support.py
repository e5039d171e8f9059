"""What DALI's operators cannot do as the plans define it. This imports no DALI."""

from fastaug.kernels.plan import CallPlan, Erase, FramePlan, ImagePlan, MixPlan, Plan, Step

LACKING_STEPS = {
    Step.BICUBIC: "a bicubic warp",
    Step.BYTE_HUE: "torchvision's hue of a PIL image",
    Step.FADING: "torchvision's bilinear warp of a tensor",
}


def refusal(plan: ImagePlan | MixPlan) -> str | None:
    """What in `plan` the dali back end cannot run, or None. No value of a tensor decides this."""
    if isinstance(plan, CallPlan):
        return "a transform in plain torch"
    if isinstance(plan, FramePlan) and plan.filter is not None:
        return "a bicubic or nearest resize"  # its cubic does not clip between the axes, and its ties differ
    if isinstance(plan, Plan) and (lacking := plan.kinds & LACKING_STEPS.keys()):
        return LACKING_STEPS[min(lacking)]
    if isinstance(plan, Plan) and plan.erase is not None and plan.erase_mode != Erase.CONSTANT:
        return "erasing with random values"
    return None


def check_supported(plan: ImagePlan | MixPlan) -> None:
    if name := refusal(plan):
        raise ValueError(f"the dali backend cannot run {name}; leave backend='dali' out")

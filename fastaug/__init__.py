from fastaug.augment.augmix import AugMix
from fastaug.augment.basic import Cutout, Normalize, Op, RandomCrop, RandomHorizontalFlip
from fastaug.augment.mixers import CutMix, FMix, Mixup, ResizeMix, RMix
from fastaug.augment.transform import Compose

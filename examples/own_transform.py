"""Two transforms of one's own: one made of built-in ops, which are fused, and one in plain torch."""

import argparse

import fastaug as fa


class Tilt(fa.Transform):
    def choose(self, ops, draws):
        ops.add("rotate", 30 * draws.uniform() - 15, interpolation="bilinear")  # an angle for each image
        ops.add("autocontrast", where=draws.chance(0.2))


class Grain(fa.Transform):
    def __init__(self, most=0.05):
        super().__init__()
        self.most = most

    def change(self, images, draws):
        strength = self.most * draws.uniform(1, 1, 1)  # (N, 1, 1, 1)
        return (images + strength * draws.normal(*images.shape[1:])).clamp(0, 1)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10", help="a data set with a train split")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()

augment = fa.Compose([fa.RandomResizedCrop(32), fa.RandomHorizontalFlip(), Tilt(), fa.RandomApply([Grain()])])
loader = fa.Loader(args.data, args.batch_size, split="train", transform=augment, shuffle=True, seed=0)
for epoch in range(args.epochs):
    brightness = sum(images.mean((1, 2, 3)).sum() for images, _ in loader) / loader.num_samples
    print(f"epoch {epoch + 1}: {loader.num_samples} images, mean brightness {brightness:.3f}")

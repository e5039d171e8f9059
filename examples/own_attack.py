"""An attack of your own, in the L2 norm, and adversarial training with it."""

import argparse

import torch
import torch.nn.functional as F

import fastaug as fa


class GradientAscent(fa.Attack):
    def search(self, model, images, labels, draws):
        points = images
        for _ in range(3):
            gradient = model.gradient(points, lambda logits: F.cross_entropy(logits, labels))
            direction = F.normalize(gradient.flatten(1), eps=1e-30).view(images.shape)
            points = self.project(points + self.eps / 2 * direction, images)
        return points


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()

train = fa.Loader(args.data, args.batch_size, size=32, shuffle=True)
model = fa.create_model("wrn-10-1", len(train.classes)).to(train.device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
attack = GradientAscent(eps=0.5, norm="l2")

for epoch in range(args.epochs):
    for images, labels in train:
        loss = F.cross_entropy(model(attack(model, images, labels)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch + 1}: adversarial loss {loss:.3f}")

"""A method of one's own, with state for each sample, trained by `fa.train` with AdamW and a callback."""

import argparse
from functools import partial

import torch

import fastaug as fa


class SelfAdaptive(fa.Method):
    """Trains on attacked images, towards targets that drift to the model's own predictions."""

    def setup(self, data):
        self.attack, self.classes = fa.PGD(eps=4 / 255, steps=2), data.classes
        self.register_per_sample("beliefs", torch.zeros(data.samples, data.classes))

    def prepare(self, model, batch):
        targets = torch.nn.functional.one_hot(batch.labels, self.classes) + self.beliefs[batch.indices]
        targets = targets / targets.sum(1, keepdim=True)
        attacked = self.attack(model, batch.images, targets, draws=batch.draws)
        return {"attacked": attacked, "targets": targets, "indices": batch.indices}

    def loss(self, model, prepared):
        logits, rows = model(prepared["attacked"]).float(), prepared["indices"]
        self.beliefs[rows] = 0.9 * self.beliefs[rows] + 0.1 * logits.detach().softmax(1)
        self.record(confidence=logits.softmax(1).amax(1).mean())
        return fa.soft_cross_entropy(logits, prepared["targets"])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cifar10")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
options = vars(parser.parse_args()) | {"model": "wrn-10-1", "size": 32, "eps": 4 / 255}
adamw = partial(torch.optim.AdamW, lr=3e-3)
run = fa.train(method=SelfAdaptive(), optimizer=adamw, on_epoch=print, **options)  # or on_epoch=wandb.log
print("The run is in", run.folder)

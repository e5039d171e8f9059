"""A data format of your own: images in an SQLite table, read through fa.Source."""

import argparse
import sqlite3
from pathlib import Path

import torch

import fastaug as fa


class Table(fa.Source):
    def __init__(self, folder: Path) -> None:
        self.db = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=0)  # for threads
        self.db.execute("CREATE TABLE images (class, file)")  # yours would be filled already
        rows = [(path.parent.name, path.read_bytes()) for path in sorted(folder.glob("*/[!.]*.*"))]
        self.db.executemany("INSERT INTO images VALUES (?, ?)", rows)
        self.labels = [name for (name,) in self.db.execute("SELECT class FROM images ORDER BY rowid")]

    def read(self, index: int) -> bytes:  # a PIL image or an array would do too
        return self.db.execute("SELECT file FROM images WHERE rowid = ?", (index + 1,)).fetchone()[0]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder whose train/ and test/ hold a folder for each class")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
args = parser.parse_args()
train = fa.Loader(Table(args.data / "train"), args.batch_size, size=32, shuffle=True)
test = fa.Loader(Table(args.data / "test"), args.batch_size, size=32, classes=train.classes)
model = fa.create_model("wrn-10-1", len(train.classes)).to(train.device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for _ in range(args.epochs):
    for images, labels in train:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
right = sum(int((model.eval()(images).argmax(1) == labels).sum()) for images, labels in test)
print(f"test accuracy {right / test.num_samples:.1%}")

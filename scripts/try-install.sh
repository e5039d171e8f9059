#!/usr/bin/env bash
# Installs fastaug as a new user would, outside the checkout, and runs the docs' commands and every example.
# The argument is what pip installs, such as a git URL. By default it is a wheel built from this checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python$(cat "$root/.python-version")}" -m venv "$scratch/venv"
cd "$scratch"
export PATH=$scratch/venv/bin:$PATH
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing below, so the first import has to

if [ $# -eq 0 ]; then
    mkdir source
    cp -a "$root"/{pyproject.toml,README.md,LICENSE,fastaug,kernels,pipelines} source
    pip wheel --quiet --no-deps ./source
    rm -r source
    set -- fastaug-*.whl
fi
pip install --quiet --no-compile "$1"

# Small stand-ins for the data sets that the README names.
python - <<'PYTHON'
from pathlib import Path
from PIL import Image

for split in ("train", "test"):
    for level in range(0, 256, 8):
        folder = Path("path/to/images", split, "dark" if level < 128 else "light")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (level,) * 3).save(folder / f"{level}.jpg")
PYTHON
small="--data path/to/images --model wrn-10-1 --batch-size 8"
blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/p" "$root/$2" | grep -v '^```'; }
commands() { blocks bash "$1" | grep -E '^(fastaug|torchrun) '; }

{ echo 'root = "path/to/images/train"'; blocks python README.md; } | python -
commands README.md | sed \
    -e "s|--nproc-per-node 4|--standalone --local-addr 127.0.0.1 --nproc-per-node 2|" \
    -e "s|train --data cifar10|train $small --epochs 1 --device cpu|" \
    -e "s|bench --data cifar10|bench $small --seconds 0.05|" \
    -e "s|--data cifar10|--data path/to/images|" | bash -ex

# Two of the walkthroughs, at a tiny size. The tests run the third, which is in Python.
pip install --quiet --no-compile timm onnx onnxruntime onnxscript opencv-python-headless scikit-image
pip install --quiet --no-compile --no-deps imagecorruptions-imaug
commands docs/robust-classifier.md | sed \
    -e "s|my/photos|path/to/images/train|" -e "s|--size [0-9]*|--size 32 --epochs 1|" | bash -ex
blocks python docs/robust-classifier.md | sed "s|my/new-photo.jpg|path/to/images/test/dark/0.jpg|" | python -
commands docs/reproduce-the-papers.md | sed \
    -e "s|^torchrun .* -m ||" -e "s|study cifar10|& --steps 1|" -e "s|\$| $small --epochs 1 --limit 8|" | bash -ex

pip install --quiet --no-compile accelerate lightning
for example in "$root"/examples/*.py; do
    cp "$example" example.py
    data=path/to/images
    [[ $example == *keep_dataloader* ]] && data+=/train
    python example.py "$data" --epochs 1 --batch-size 16
done
echo "The README, the walkthroughs and the examples ran on $1"

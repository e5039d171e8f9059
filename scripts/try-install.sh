#!/usr/bin/env bash
# Installs fastaug as a new user would, outside the checkout, and runs the README's code and every example.
# The argument is what pip installs, such as a git URL. By default it is a wheel built from this checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
export PATH=$scratch/venv/bin:$PATH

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
blocks() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/p" "$root/README.md" | grep -v '^```'; }

blocks python | python -
blocks bash | grep -E '^(fastaug|torchrun) ' | sed \
    -e "s|--nproc-per-node 4|--standalone --local-addr 127.0.0.1 --nproc-per-node 2|" \
    -e "s|train --data cifar10|train $small --epochs 1 --device cpu|" \
    -e "s|bench --data cifar10|bench $small --seconds 0.05|" \
    -e "s|--data cifar10|--data path/to/images|" | bash -ex

pip install --quiet --no-compile accelerate lightning timm
for example in "$root"/examples/*.py; do
    cp "$example" example.py
    data=path/to/images
    [[ $example == *keep_dataloader* ]] && data+=/train
    python example.py "$data" --epochs 1 --batch-size 16
done
echo "The README and the examples ran on $1"

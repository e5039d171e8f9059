#!/usr/bin/env bash
# Installs FFCV on Debian or Ubuntu, into the active Python or into $PYTHON.
# FFCV has no wheels: it is compiled here, against the two OpenCV modules that it uses.
set -euo pipefail

python=${PYTHON:-$(command -v python || command -v python3)}
as_root=(env DEBIAN_FRONTEND=noninteractive)
if [ "$(id -u)" -ne 0 ]; then as_root=(sudo "${as_root[@]}"); fi

packages=(g++ pkg-config libopencv-imgproc-dev libturbojpeg0-dev)
# The distribution's own Python ships its headers separately.
if [ "$("$python" -c 'import sys; print(sys.base_prefix)')" = /usr ]; then
    packages+=("python$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')-dev")
fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}"

# Only the full libopencv-dev, some 700 MB, has the opencv4.pc and umbrella header that FFCV's build asks for.
shim=$(mktemp -d)
trap 'rm -rf "$shim"' EXIT
mkdir "$shim/opencv2"
echo '#include <opencv2/imgproc.hpp>' > "$shim/opencv2/opencv.hpp"
cat > "$shim/opencv4.pc" <<EOF
Name: opencv4
Description: OpenCV's core and imgproc modules
Version: 4
Cflags: -I$shim -I/usr/include/opencv4
Libs: -lopencv_imgproc -lopencv_core
EOF

# What FFCV really imports. Its declared dependencies would add a second OpenCV that needs a display's libraries.
# setuptools supplies distutils, which Python no longer has.
"$python" -m pip install numba setuptools torch torchvision tqdm
"$python" -c 'import cv2' 2> /dev/null || "$python" -m pip install opencv-python-headless
PKG_CONFIG_PATH="$shim${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" "$python" -m pip install --no-deps ffcv==1.0.2
"$python" -c 'import ffcv.loader; print("FFCV is installed.")'

"""What a file's name says about it."""

from fastaug.pipelines.decode.picture import SUFFIXES

_CAMERA_RAW = (
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .rw2 .rwl"
    " .sr2 .srf .srw .x3f"
)
_OTHER_PICTURES = (
    ".jxl .jxr .wdp .bpg .flif .dcm .dicom .ima .nii .exr .hdr .svg .svs .xcf .eps .wmf .emf"
    " .blp .cur .dcx .fits .im .msp .pcd .pxr"
)
_RARE_SPELLINGS = ".avifs .heics .heifs .j2c .jpc .jif .rgb .rgba .bw .icb .vda .vst .ico .icns .pfm"
FOREIGN = frozenset(f"{_CAMERA_RAW} {_OTHER_PICTURES}".split()) - SUFFIXES  # pictures that cannot be read
PICTURES = SUFFIXES | FOREIGN | frozenset(_RARE_SPELLINGS.split())
CONTAINERS = frozenset({"images", "imgs", "jpegimages", "dataset", "meta", "metadata", "annotations"})
_CLUTTER = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
    | {"Thumbs.db", "desktop.ini", "Icon\r"}
)


def suffix_of(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return dot + suffix.lower() if dot else ""


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_picture(name: str) -> bool:
    return suffix_of(name) in PICTURES


def refuse_foreign(name: str) -> None:
    if (suffix := suffix_of(name)) in FOREIGN:
        raise ValueError(
            f"{name} is a picture, but {suffix} files cannot be read; convert them to PNG or JPEG, "
            "or move them out of the data set"
        )

"""Takes out of text the paths, URLs and hosts that are the user's own, wherever they lie."""

import ipaddress
import re

SLASH = r"(?:/|\\{1,4})"
_PART = r"[^\s/\\\"'`<>|:;,()\[\]]+"
# A folder's name may have spaces in it, which shows only when a slash follows.
FOLDER = rf"{_PART}(?:(?: (?![~.]){_PART}){{1,3}}(?={SLASH}))?"

CODE = r"pyc?|so[.\d]*|dll|pyd|cu|cpp|cc|c|h|hpp|hip"
_DATA = (
    "safetensors|ckpt|gguf|onnx|pth?|bin|pkl|np[yz]|parquet|jsonl|[ct]sv|h5|hdf5|tfrecords?|sqlite3?"
    "|xls[xm]?|docx|pptx?|od[pst]|rtf|pdf|ipynb|pem|t?gz|bz2|xz|zst|7z|rar"
    "|png|jpe?g|gif|webp|tiff?|svg|dcm|nii|mp[34]|mkv|avi|wav|flac"
)
# These are also attributes' names, as in self.log.
_DATA_OR_ATTRIBUTE = "txt|json|ya?ml|toml|xml|ini|cfg|conf|log|db|sql|dat|doc|zip|tar|arrow|md|html"
# At the end of a path only its look shows that a name goes on.
_MORE_OF_NAME = rf"(?:(?: {_PART}){{1,3}}\.(?:{_DATA})\b|(?: [A-Z][a-z]\w*){{1,3}})?"
# Anyone may install there, so a path stays only if it goes on to a library or a well-known folder.
_WELL_KNOWN = (
    r"(?:\w+-linux-gnu/)?(?:(?:python|cuda|nvidia|rocm|hip|amd|wsl|gcc|llvm|c\+\+|dri)[\d.-]*"
    rf"|\w+-linux-gnu(?!/)|[\w.+-]+\.(?:{CODE})(?!/))(?![\w-])"
)
_SYSTEM = (
    rf"/(?:usr/(?:local/)?)?(?:lib(?:64)?|s?bin|include)(?=/{_WELL_KNOWN})"
    r"|/(?:(?:usr/)?s?bin|proc|sys|dev(?!/shm))(?=/)"
    r"|/(?:opt|usr/local)/(?:rocm|cuda|amdgpu|nvidia)[\d.-]*(?![\w-])"
    rf"|(?i:[a-z]:{SLASH}(?:Windows(?={SLASH})|Program Files{SLASH}(?:AMD|NVIDIA[\w ]*)))"
)
_PATH = re.compile(
    rf"(?P<kept>(?:~/|(?<![\w./]))\.\.\.(?:/{_PART})*|(?<![\w.~/\\])(?:{_SYSTEM})(?:{SLASH}{_PART})*)"
    rf"|(?P<absolute>(?:(?<![a-z\d])[A-Za-z]:{SLASH}|(?<![\w\\])\\{{2,4}}(?=[\w.-]{{2,}}\\)"
    rf"|(?<![\w.~/<>*)\]])/{{1,3}}(?=[\w.][\w.-])|(?<![\w~])~(?=\\))"
    rf"{SLASH}?{FOLDER}(?:[/\\]{{1,8}}{FOLDER})*{_MORE_OF_NAME})"
    rf"|(?<![\w.+-])[\w.+-]{{1,255}}(?:{SLASH}(?:[\w+-]+ [A-Z]\w*(?={SLASH})|[\w.+-]+))+"
)
_OUR_RELATIVE_PATH = re.compile(r"\w+/test_\w+\.py|(?:vramlab|torch|adapter|logs)/[\w./]+")
_URL = re.compile(r"(?i)(?<![a-z\d+])([a-z][a-z\d+]{0,20}://)[^\s\"'`<>]*[^\s\"'`<>.,;:)\]]")
_PUBLIC_URL = re.compile(
    r"https://(?:github\.com/[\w.-]+/[\w.-]+/(?:issues|pull)/\d+"
    r"|(?:[\w.]+\.)?(?:pytorch\.org|python\.org|nvidia\.com|amd\.com)/[\w./#-]*)"
)
_LABEL = r"[a-z\d][a-z\d-]{0,62}"
_HOST = re.compile(
    r"(?<![\w./-])(?:"
    # Endings that are also common in code count only after two more labels.
    rf"(?:{_LABEL}\.){{1,6}}(?:com|org|edu|gov|corp|lan|intranet|internal|example|invalid)"
    rf"|(?!self\.|torch\.)(?:{_LABEL}\.){{2,6}}(?:net|io|ai|dev|cloud|local|test|co|uk|de|fr|cn|jp)"
    rf"|(?:{_LABEL}\.){{1,6}}(?!(?:{CODE}|yaml|toml|txt):)[a-z]{{2,24}}(?=:\d{{2,5}}\b)"
    r")(?![\w(-]|\.\w|:[A-Za-z_])"  # the last is module:factory
)
_ADDRESS = re.compile(
    r"(?<![\w./-])\d{1,3}(?:\.\d{1,3}){3}(?![\w-]|\.\w)"
    r"|(?i:(?<!\w)(?:[23][\da-f]|f[c-e])[\da-f]{2}(?:::?[\da-f]{1,4}){1,7}(?:::)?(?!\w)(?:%\w+)?)"
)
_HIGHEST_MAJOR_VERSION = 32  # that of Windows' display drivers
_DATA_FILE = re.compile(
    rf"(?<![\w.<>+-])(?:[\w.+-]{{1,255}}(?=\.(?:{_DATA})\b)"
    rf"|(?:(?<=['\"])[\w+-]{{1,255}}|[^\W_]{{1,99}}[\d_-][\w+-]{{0,150}})"
    rf"(?=\.(?:{_DATA_OR_ATTRIBUTE})\b))(\.\w+)(?![\w(]|\.\w)"
)


def without_urls(text: str) -> str:
    return _URL.sub(
        lambda url: url[0] if _PUBLIC_URL.fullmatch(url[0]) else f"{url[1]}<host>", text
    )


def without_places(text: str) -> str:
    """The URLs that `without_urls` has left are public."""
    pieces = re.split(f"({_PUBLIC_URL.pattern})", text)
    pieces[::2] = (
        _DATA_FILE.sub(r"<file>\1", _without_hosts(_PATH.sub(_anonymous, piece)))
        for piece in pieces[::2]
    )
    return "".join(pieces)


def public_end(parts: list[str]) -> list[str]:
    """A folder's name can be as personal as a user's: only a code file, or its package, stays."""
    for marker in ("site-packages", "dist-packages"):
        if marker in parts:
            return parts[parts.index(marker) :]
    return parts[-1:] if parts and re.search(rf"\.(?:{CODE})$", parts[-1]) else []


def _without_hosts(text: str) -> str:
    return _HOST.sub("<host>", _ADDRESS.sub(_unless_a_version, text))


def _unless_a_version(found: re.Match[str]) -> str:
    """NVIDIA's packages have versions such as 12.8.4.1."""
    try:
        address = ipaddress.ip_address(found[0])
    except ValueError:
        return found[0]
    first = address.packed[0]
    is_version = address.version == 4 and first <= _HIGHEST_MAJOR_VERSION and first != 10
    return found[0] if is_version or address.is_loopback else "<host>"


def _anonymous(found: re.Match[str]) -> str:
    if found["kept"] or not (found["absolute"] or _is_private_relative_path(found[0])):
        return found[0]
    end = public_end(re.split(SLASH, found[0]))
    return "/".join(["...", *end]) if end else "<path>"


def _is_private_relative_path(text: str) -> bool:
    """Not every slash is a path's: there are dates, rates, alternatives and escapes."""
    *folders, name = re.split(SLASH, text)
    if _OUR_RELATIVE_PATH.fullmatch(text) or not re.search("[A-Za-z]", "".join(folders)):
        return False
    has_extension = re.search(r"\.[A-Za-z]\w*$", name) is not None
    is_slug = "/" in text and (len(folders) > 1 or re.search(r"\w[-_]\w", text) is not None)
    return has_extension or is_slug

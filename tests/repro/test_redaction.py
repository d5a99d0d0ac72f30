import pytest

from vramlab.repro.pack.adapter import learn_secrets, redacted_source
from vramlab.repro.pack.redaction import Redactor

VARIABLES = {"HOME": "/srv/people/odile", "USER": "odile", "WANDB_API_KEY": "swordfish"}


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ('File "/home/bob/src/x/train.py", line 3', 'File "~/.../train.py", line 3'),
        ("/srv/people/odile/holiday.png is gone", "~/... is gone"),
        ("/home/b/v/lib/site-packages/torch/cuda.py", "~/.../site-packages/torch/cuda.py"),
        (r"C:\Users\Ann Lee\My Models\a.dll failed", "~/.../a.dll failed"),
        (r'"C:\\Users\\ann\\notes.txt"', '"~/..."'),
        ("/mnt/c/Users/ann/x.py and /Users/ann", "~/.../x.py and ~"),
        (r"\\wsl.localhost\Ubuntu\home\ann\x.py", "~/.../x.py"),
        ("../../home/bob/suite/test_a.py::test_b", "~/.../test_a.py::test_b"),
        ("-L/home/bob/lib ~/private/x", "-L~/... ~/..."),
        ("FAILED/var/home/bob/x.py", "FAILED/var~/.../x.py"),
        ("pluggable:/home/bob/a.so:alloc:free", "pluggable:~/.../a.so:alloc:free"),
        ("Odile's job odile_7 said swordfish", "<user>'s job <user>_7 said <secret>"),
        ("https://ann:pw@git.example.org/x", "https://<host>"),
        ("Authorization: Bearer abcdefgh.ijk", "Authorization: Bearer <secret>"),
        ('{"api_key": "a b"} password=x1', '{"api_key": <secret>} password=<secret>'),
        ("--hf-token abc ok", "--hf-token <secret> ok"),
        ("\x1b[31mghp_" + "a" * 36, "<secret>"),
        ("AKIA" + "B" * 16, "<secret>"),
        ("key " + "9f3a" * 10, "key <secret>"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", "<secret>"),
        ("Serial Number : 1324021009876", "Serial Number : <secret>"),
        ("GPU[0] : Unique ID: 0x3f9a1c2b4d5e6f70", "GPU[0] : Unique ID: <secret>"),
        ("GET /a?X-Amz-Signature=Zm9v&v=2", "GET /a?X-Amz-Signature=<secret>&v=2"),
        ("ENV AWS_SECRET_ACCESS_KEY wJal/K7MD", "ENV AWS_SECRET_ACCESS_KEY <secret>"),
        ("GPU-1a2b3c4d5e6f7a8b", "GPU-<uuid>"),
        ("ann@example.org, tcp://10.1.2.3:29500", "<address>, tcp://<host>"),
        ("no slab for /data/heron/unet.safetensors, sorry", "no slab for <path>, sorry"),
        ('File "/srv/heron/pool.py", line 3', 'File ".../pool.py", line 3'),
        ("/opt/heron/lib/site-packages/torch/a.py", ".../site-packages/torch/a.py"),
        ("../heron/pool.py:12: in allocate", ".../pool.py:12: in allocate"),
        ("PASSED/nas/heron/x and models/heron.txt", "<path> and <path>"),
        ("from acme/heron-7b in /dev/shm/heron", "from <path> in <path>"),
        (r"D:\Work\Big Heron\a.txt or E:/Big Heron is", "<path> or <path> is"),
        (r"'D:\\Work\\my heron.ckpt' \\nas\heron\a", "'<path>' <path>"),
        ("s3://heron/a, file:///heron/b.", "s3://<host>, file://<host>."),
        ("https://github.com/acme/heron", "https://<host>"),
        ("db.heron.example, heron.corp and heron.lab:8080", "<host>, <host> and <host>:8080"),
        ("refused by 192.168.4.20", "refused by <host>"),
        ("100.71.3.9, 203.0.114.7, fd12:3456::7 or 2001:db8::", "<host>, <host>, <host> or <host>"),
        (
            "'payroll_2026.xlsx', 'pay.txt', pay_2026.json",
            "'<file>.xlsx', '<file>.txt', <file>.json",
        ),
        ("/usr/local/lib/heron/libp.so /usr/local/bin/heron", ".../libp.so <path>"),
        ("/usr/lib/x86_64-linux-gnu/heron/a.so /usr/include/heron", ".../a.so <path>"),
        ("cannot load heron_v2.safetensors", "cannot load <file>.safetensors"),
        ("prompt 'a heron's nest' for \"Heron Ltd\"", "prompt '<text>' for \"<text>\""),
        ("""OSError("no room for 'big heron'")""", """OSError("no room for '<text>'")"""),
    ],
)
def test_what_is_personal_goes(text, redacted):
    redact = Redactor(variables=VARIABLES)
    assert redact(text) == redacted
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "/opt/rocm-7.1.0/lib/libamdhip64.so.7 /usr/lib/wsl/lib/libcuda.so.1",
        "cuMemGetAllocationGranularity _ZN3c104cuda20CUDACachingAllocator6Native",
        "Linux-5.15.167.4-microsoft-standard-WSL2 torch 2.9.0+cu128",
        "oom/test_recovery.py::test_an_impossible_request_is_refused[1PiB]@torch,vendor=cuda",
        "KeyError: 'pool_size' on 'cuda:0', in the driver's and the target's books",
        "observed RuntimeError('close broke') at 3 GB/s on 2026/12/01, read and/or written",
        "--test 'leak/test_a.py::test_b[1 MiB]' --target pluggable:./libmine.so:alloc:free",
        "https://github.com/pytorch/pytorch/issues/1 https://pytorch.org/docs/stable/cuda.html",
        r"C:\Windows\System32\nvcuda.dll threading.local() pool.py:120 one\ntwo\nthree",
        'File "adapter/kit/pool.py", line 11, and File "/usr/lib/python3.11/json/a.py", line 3',
        "/usr/lib/x86_64-linux-gnu/libcuda.so.1:/usr/lib/x86_64-linux-gnu /usr/bin/cc",
        "cublas 12.8.4.1, driver 32.0.101.6, at 12:30:45, c10::cuda 0000:3b:00.0",
        "self.log and response.json are not in requirements.txt or machine.yaml",
        "64 MiB at 0x00007f69485ff6c0 on device 0, and the root cause",
    ],
)
def test_what_a_maintainer_needs_stays(text):
    assert Redactor(variables=VARIABLES | {"USER": "root"})(text) == text


def test_the_user_of_another_machine_is_learnt_from_the_run():
    redact = Redactor(["in /home/tobias/x.py"], ["0123-serial"], VARIABLES)

    assert redact.data({"who": ["tobias", "0123-serial", 3]}) == {"who": ["<user>", "<secret>", 3]}


SOURCE = r'''
"""Written for /srv/heron/jobs."""
API_TOKEN = "open heron"  # from https://vault.heron.example/a
sizes = {"small": 8 // 2, "zero": b"\x00"}
path = "D:\\heron\\a.txt"
message = f"{sizes['small']} bytes for /data/heron/{path}"
'''


def test_source_loses_its_private_text_and_stays_the_same_program():
    source, names = redacted_source(SOURCE, Redactor(variables=VARIABLES)), {}
    exec(source, names)

    assert "heron" not in source
    assert names["sizes"] == {"small": 4, "zero": b"\x00"}
    assert names["message"].startswith("4 bytes for ")


@pytest.mark.parametrize(
    "source",
    [
        'API_KEY: str = "plumtractor"',
        'settings = {"é": "keeper", "password": "plumtractor"}',
        'os.environ["WANDB_API_KEY"] = "plumtractor"',
        'TOKEN = os.environ.get("keeper", "plumtractor")',
        'found = os.getenv("POOL_TOKEN", default="plumtractor")',
        'os.environ.setdefault("POOL_TOKEN", "plumtractor")',
        'self.secret = os.environ["keeper"] or (\n  "plumtractor"\n  "plumtractor").encode()',
        'name, token = "keeper", b"plumtractor"',
        'def connect(name="keeper", password="plumtractor", *, auth="plumtractor"): pass',
        'connect("keeper", credentials=["plumtractor"])',
        'token = f"plumtractor{keeper}"',
    ],
)
def test_a_string_that_the_source_labels_as_a_secret_goes(source):
    redacted = redacted_source(source, Redactor(variables=VARIABLES))

    compile(redacted, "adapter.py", "exec")
    assert "plum" not in redacted
    assert redacted.count("keeper") == source.count("keeper")


def test_a_labelled_secret_goes_from_messages_too():
    redact = Redactor(variables=VARIABLES)
    learn_secrets('PASSWORD = "hunter2-Plum"; sort_key = "size_bytes"', redact)

    assert redact("hunter2-Plum refused size_bytes") == "<secret> refused size_bytes"

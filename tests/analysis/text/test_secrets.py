import inspect
import random
import string

import pytest

from onward.analysis.text.secrets import REDACTED, redact, redact_field


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX = "0123456789abcdef"
SECRETS = [
    ("found {} there", "ghp_" + made_up(36)),
    ("found {} there", "sk-ant-api03-" + made_up(90)),
    ("found {} there", "sk-proj-" + made_up(120)),
    ("found {} there", "sk-or-v1-" + made_up(64, HEX)),
    ("found {} there", "AIza" + made_up(35)),
    ("found {} there", "hf_" + made_up(34, string.ascii_letters)),
    ("found {} there", "AKIA" + made_up(16, string.ascii_uppercase)),
    ("found {} there", "xoxb-123456789012-123456789012-" + made_up(24)),
    ("found {} there", "sk_live_" + made_up(99)),
    ("found {} there", f"eyJ{made_up(30)}.eyJ{made_up(60)}.{made_up(43)}"),
    ('{{"output": "one\\n{}\\ntwo"}}', "ghp_" + made_up(36)),
    ("     3→AWS_SECRET_ACCESS_KEY={}\n", made_up(40)),
    ('export MAPS_KEY="{}"', made_up(32, HEX)),
    ("DB_PASSWORD={}\nDEBUG=1", "hunter2-again"),
    ('{{"client_secret": "{}"}}', made_up(28)),
    ("  api_key: {}\n", made_up(32, HEX)),
    ("postgres://app:{}@db/app", "s3cret-enough"),
    ('MAPS_KEY = "{}"', made_up(32)),
    ("      MAPS_KEY: {}\n", made_up(32)),
    ("API_KEY_2={} and more", made_up(32)),
    ("GITHUB_PAT={}", made_up(32)),
    ("MYSQL_PWD={}", "hunter2-again"),
    ("DB_PASSWORD={}\r\nDEBUG=1", "Tr0ub4dor&3;xyz"),
    ("DB_PASSWORD={}\n", "CorrectHorseBatteryStaple"),
    ("SECRET_KEY='{}'\n", "insecure-a8$k2#x!9(zq&v7m)p4w^e1"),
    ('{{"auth": "{}"}}', made_up(44)),
    ("https://{}@git.test/app", made_up(32)),
    ("GET /maps?key={}&zoom=3", made_up(32)),
    ("deploy --token {} now", made_up(32)),
    ("\x1b[01;31m{}\x1b[m", "sk-ant-api03-" + made_up(90)),
    ("found {} there", "sk-proj-" + made_up(40, string.ascii_lowercase)),
    ("Authorization: Bearer {}", made_up(44)),
    ("-----BEGIN RSA PRIVATE KEY-----{}\n-----END", f"\n{made_up(64)}\n{made_up(63)}\n{made_up(10)}=="),
]


@pytest.mark.parametrize(("around", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_goes_and_its_surroundings_stay(around, secret):
    redacted = redact(around.format(secret))
    assert redacted == around.format(REDACTED) == redact(redacted)


@pytest.mark.parametrize(
    "text",
    [
        'password = form.get("password")',
        "token = self.oauth2AccessToken",
        "secret = base64.b64decode(raw)",
        'API_KEY = os.environ["API_KEY"]',
        "GITHUB_TOKEN=${{ secrets.GITHUB_TOKEN }} MAX_TOKENS=100000000 SORT_KEY=created_at_v2",
        "postgres://postgres:postgres@localhost/app postgres://u:${PASSWORD1}@db",
        f"commit {made_up(40, HEX)} sha512-{made_up(86)}== 0c5a1d3e-8f27-4e69-b1a4-6d92f07c35b8",
        f'cache_key = "{made_up(32, HEX)}"; toolu_{made_up(24)}',
        "class=sk-folding-cube-animation-delay hf_hub_download_with_retries npm_config_user_agent_string",
        "API_KEY=your-api-key-here\nPWD=/home/app2/src\nMAX_TOKEN=100000000000\nTOKEN=xxxxxxxxxxxxxxxxxxxx",
        'TOKEN=read_token(path)\nEOS_TOKEN="<|endoftext|>"\n    PASSWORD=settings.dbPassword\nssh://deploy-user@host',
        f"KEY_ID={made_up(32, HEX)}\nTOKEN_ADDRESS=0x{made_up(40, HEX)}\nSECRET_NAME=prodDatabaseLogin",
        inspect.getsource(random),
        "-----BEGIN CERTIFICATE-----" + f"\n{made_up(64)}" * 3,
        f"{made_up(64, HEX)}  a.py\n" * 3,
    ],
    ids=range(15),
)
def test_code_hashes_and_ids_stay(text):
    assert redact(text) == text


def test_a_password_field_of_nothing_but_brackets_stays():
    assert redact_field("password", "[[[[]]]]") == "password=[[[[]]]]"

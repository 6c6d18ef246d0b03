"""The systemd unit, with the steps to install it as its opening comment."""

import shlex
from contextlib import suppress
from pathlib import Path

NAME = "agent-mandate"
CODE, STATE = f"/opt/{NAME}", f"/var/lib/{NAME}"
UNIT_FILE = f"/etc/systemd/system/{NAME}.service"
MANAGE = f"sudo -u {NAME} {CODE}/bin/mandate --home {STATE}"
_ENCRYPTED, _UNTIL_REBOOT = f"/etc/{NAME}.cred", f"/run/{NAME}.password"
_ASK = "sudo systemd-ask-password -n 'Key password:'"
# By default the TPM's key is bound to PCR 7, which a Secure Boot update changes. With no PCR, the
# credential still opens only with this machine's TPM, if it has one, and its root's secret.
STORE_ENCRYPTED = f"{_ASK} | sudo systemd-creds encrypt --name=password --tpm2-pcrs= - {_ENCRYPTED}"
STORE_UNTIL_REBOOT = f"{_ASK} | sudo install -m 600 /dev/stdin {_UNTIL_REBOOT}"

_UNIT = """\
[Unit]
Description=agent-mandate guardian
Wants=network-online.target
After=network-online.target time-sync.target
# However often it has failed, it is started again.
StartLimitIntervalSec=0

[Service]
Type=notify
User={name}
Group={name}
StateDirectory={name}
StateDirectoryMode=0700
{credential}
# env clears the environment, so that no variable can redirect the code or the venue.
ExecStart=/usr/bin/env -i NOTIFY_SOCKET=${{NOTIFY_SOCKET}} \\
    {code}/bin/mandate guard --home {state} \\
    --port {port} --password-file %d/password
Restart=on-failure
RestartSec=5
TimeoutStartSec=600
WatchdogSec=60
# If the alerts process runs out of memory, the guardian goes on and starts another.
OOMPolicy=continue
UMask=0077
LimitCORE=0
MemorySwapMax=0
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
ProtectProc=invisible
ProtectClock=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectControlGroups=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
RemoveIPC=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
"""
_INSTALL = """
[Install]
WantedBy=multi-user.target
"""


def unit_text(port: int, *, unattended: bool) -> str:
    credential = f"LoadCredential=password:{_UNTIL_REBOOT}"
    if unattended:
        credential = f"LoadCredentialEncrypted=password:{_ENCRYPTED}"
    text = _UNIT.format(name=NAME, code=CODE, state=STATE, port=port, credential=credential)
    return text + _INSTALL * unattended


def password_command(home: Path) -> str | None:
    """The command that stores the password for the installed unit, if that unit runs this home."""
    with suppress(OSError):
        unit = Path(UNIT_FILE).read_text(errors="replace")
        if f"--home {home} " in unit:
            return STORE_ENCRYPTED if "LoadCredentialEncrypted=" in unit else STORE_UNTIL_REBOOT
    return None


def install_steps(home: Path, port: int, *, unattended: bool) -> dict[str, list[str]]:
    """The commands of each step in order, by its purpose."""
    flags = f" --port {port}" + " --unattended" * unattended
    start = f"sudo systemctl {'enable --now' if unattended else 'start'} {NAME}"
    password, store = "After each boot, give the password", STORE_UNTIL_REBOOT
    if unattended:
        password, store = "Encrypt the password to this machine", STORE_ENCRYPTED
    return {
        "Make the guardian's own user": [
            f"sudo useradd --system --user-group -d {STATE} -s /usr/sbin/nologin {NAME}"
        ],
        "From a clone that the bot cannot write, install the code and Apprise as root's": [
            f"sudo /usr/bin/python3 -m venv {CODE}",
            f"sudo {CODE}/bin/pip install --require-hashes -r requirements.txt",
            f"sudo {CODE}/bin/pip install --no-deps --no-build-isolation .",
        ],
        "Stop any running guardian, and move its home with the clients and the journal": [
            f"sudo mv -T {shlex.quote(str(home))} {STATE}",
            f"sudo chown -R {NAME}: {STATE}",
        ],
        "Install this unit": [
            f"{CODE}/bin/mandate service{flags} | sudo tee {UNIT_FILE}",
            "sudo systemctl daemon-reload",
        ],
        f"{password}, and start": [store, start],
        "Manage it as its user: status, freeze, rotate and the rest": [f"{MANAGE} status"],
        "As the bot's user, check the wall": [f"{CODE}/bin/mandate status --check --home {STATE}"],
    }

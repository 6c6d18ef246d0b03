"""A phone wallet on Reown's own library, behind a relay on loopback.

The wallet's script switches off the library's telemetry and Verify look-up, and reports any fetch.
"""

import json
import queue
import runpy
import subprocess
import threading
from unittest import mock

from signer import terminal
from signer.background import Background
from tests.support.outside import node_folder, program, shared

PATIENCE_S = 60
URI = r"wc:[0-9a-f]{64}@2\?[\w=&-]+"
# Node takes seconds to load the library, so one process plays every mode. A line of its input may
# name the mode before the URI.
_ONE_PROCESS = {
    "const [relayUrl, mode]": "let [relayUrl, mode]",
    "const uri of createInterface({ input: process.stdin })) await kit.pair({ uri });": (
        "const line of createInterface({ input: process.stdin })) {"
        ' mode = line.split(" ")[0]; '
        ' if (line.includes("wc:")) await kit.pair({ uri: line.split(" ")[1] }); }'
    ),
    'if (mode === "slow")': (
        'if (mode === "silent") return;'
        ' while (mode === "late") await new Promise((done) => setTimeout(done, 20));'
        ' if (mode === "slow")'
    ),
    "const namespaces = build": (
        'const namespaces = mode === "by-chain" ? Object.fromEntries(chains.map((chain, n) =>'
        " [chain, { ...eip155, chains: undefined, accounts: [accounts[n]] }])) : build"
    ),
    # The copy of a request that was sent again may be answered after its session has ended.
    'jsonrpc: "2.0", ...body } })': 'jsonrpc: "2.0", ...body } }).catch(() => {})',
    'kit.on("session_proposal"': (
        "kit.engine.signClient.engine.requestQueueDelay = 0;"  # It waits a second between requests.
        " say({ address: key.address, client: await core.crypto.getClientId() });"
        ' kit.on("session_proposal"'
    ),
}


class PhoneApp:
    def __enter__(self):
        folder = node_folder("walletconnect", "wallet.mjs")
        script = (folder / "wallet.mjs").read_text()
        for old, new in _ONE_PROCESS.items():
            assert old in script
            script = script.replace(old, new)
        self._background = Background()
        self.relay = runpy.run_path(str(shared("walletconnect/relay.py")))["Relay"]()
        self.url = self._background.run(self.relay.start())
        self.environment = {"MANDATE_RELAY_URL": self.url, "MANDATE_PROJECT_ID": "test"}
        self._process = subprocess.Popen(
            [program("node"), "--input-type=module", "-e", script, "wallet", self.url, "sign"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        hello = json.loads(self._process.stdout.readline())
        self.address, self._client = hello["address"], hello["client"]
        self._said, self._news = [], queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._background.run(self.relay.runner.cleanup())
        self._background.close()
        assert not [line for line in self._said if "blockedFetch" in line]

    def scan(self, uri, mode="sign"):
        self._news = queue.Queue()
        self._process.stdin.write(f"{mode} {uri}\n")
        self._process.stdin.flush()

    def change_mode(self, mode):
        self.scan("", mode)

    def scanning(self, mode="sign"):
        """In this block, the wallet scans each code that a command in this process draws."""
        draw = terminal.still_code
        return mock.patch.object(
            terminal, "still_code", lambda uri: self.scan(uri, mode) or draw(uri)
        )

    def await_end(self):
        """Waits until the wallet has been told that the last session is over."""
        while "deleted" not in self._news.get(timeout=PATIENCE_S):
            pass

    def after_request(self, act):
        """In this block, the relay awaits `act(socket)` once it has taken our first request."""
        answer, acts = self.relay.answer, [act]

        async def answer_then_act(who, socket, call):
            await answer(who, socket, call)
            if call["params"].get("tag") == 1108 and acts:
                await acts.pop()(socket)

        return self.answering_us(answer_then_act)

    def answering_us(self, answer):
        """In this block, `answer` takes our calls to the relay.

        The wallet's calls are served as usual. It may still be ending an earlier test's session,
        and a bad answer to that stalls it for the later tests.
        """
        usual = self.relay.answer

        def choose(who, socket, call):
            return (usual if who == self._client else answer)(who, socket, call)

        return mock.patch.object(self.relay, "answer", choose)

    def _listen(self):
        for line in self._process.stdout:
            self._said.append(line)
            self._news.put(line)

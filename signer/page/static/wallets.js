// Browser wallets, found by EIP-6963.
import { $, Problem, element, hush, post, tell } from "./common.js";

const REJECTED = 4001;
const ALREADY_ASKING = -32002;
const wallets = new Map();
let current = null;

export function offerWallets(view) {
  current = view;
  $("wallets").replaceChildren(...[...wallets.values()].map((wallet) => buttonFor(wallet, view)));
  $("no-wallet").hidden = wallets.size > 0;
}

function buttonFor(wallet, view) {
  const label = `${view.kind === "pair" ? "Connect" : "Sign with"} ${wallet.name}`;
  const button = element("button", label);
  button.classList.toggle("primary", view.kind === "sign" && !view.paired);
  button.onclick = async () => {
    hush();
    [button.disabled, button.textContent] = [true, `Confirm in ${wallet.name}…`];
    await use(wallet, view).catch((problem) => view === current && tell(problem));
    [button.disabled, button.textContent] = [false, label];
  };
  return button;
}

async function use(wallet, view) {
  const accounts = await ask(wallet, "connection", "eth_requestAccounts");
  if (!accounts?.length) {
    throw new Problem("no-account", `no account is connected in ${wallet.name}`,
      "unlock it, connect the owner's account and try again");
  }
  if (view.kind === "pair") return post("connect", view.turn, { accounts });
  const chainId = Number(await ask(wallet, "connection", "eth_chainId"));
  const typedData = await post("typed-data", view.turn, { accounts, chainId });
  const signature = await ask(wallet, "signature", "eth_signTypedData_v4", [view.owner, typedData]);
  return post("signature", view.turn, { accounts, chainId, signature });
}

async function ask({ name, provider }, what, method, params = []) {
  try {
    return await provider.request({ method, params });
  } catch (error) {
    if (error?.code === REJECTED) {
      throw new Problem("rejected", `the ${what} was rejected in ${name}`,
        "nothing was signed; try again, or press Ctrl-C in the terminal to stop");
    }
    if (error?.code === ALREADY_ASKING) {
      throw new Problem("pending", `a request is already open in ${name}`,
        "open the wallet, answer it, then try again");
    }
    throw new Problem("wallet-error", `the ${what} failed in ${name}: ${String(error?.message).slice(0, 200)}`,
      "unlock the wallet and any device behind it, then try again");
  }
}

addEventListener("eip6963:announceProvider", ({ detail: { info, provider } }) => {
  if (wallets.has(info.uuid)) return;
  wallets.set(info.uuid, { name: String(info.name).slice(0, 40), provider });
  if (current) offerWallets(current);
});
dispatchEvent(new Event("eip6963:requestProvider"));

// Browser wallets, found by EIP-6963.
import { $, Problem, element, hush, post, tell } from "./common.js";

const REJECTED = 4001;
const ALREADY_ASKING = -32002;
const wallets = new Map();
let current = null;
let switchedTo = null; // The accounts that a wallet last switched to.
let wantsCode = false;

export function offerWallets(view) {
  const isNewStep = view.turn !== current?.turn;
  current = view;
  if (isNewStep && view.kind === "pair" && switchedTo && !view.problem) follow(view);
  for (const wallet of wallets.values()) label(wallet);
  $("no-wallet").hidden = wallets.size > 0;
  // Someone who did not pair by QR code has no use for one, so their button comes first.
  const usesApp = wallets.size > 0 || Boolean(view.prefersPhone || view.phone?.connected || view.phone?.code);
  const hidesCode = view.kind === "sign" && (!view.paired || view.prefersPhone) && usesApp && !wantsCode;
  document.body.classList.toggle("without-code", hidesCode);
  $("use-code").hidden = !hidesCode;
}

// A button is kept and never disabled, because either would take the keyboard's focus from it.
function label({ name, button, isBusy }) {
  const { kind, accounts, paired, phone, prefersPhone } = current;
  const verb = kind === "sign" ? "Sign with" : accounts?.length ? "Choose another account in" : "Connect";
  button.textContent = isBusy ? `Confirm in ${name}…` : `${verb} ${name}`;
  button.ariaDisabled = String(isBusy);
  button.classList.toggle("primary", kind === "sign" && !paired && !phone.connected && !prefersPhone);
}

async function press(wallet) {
  if (wallet.isBusy) return;
  const view = current;
  hush();
  wallet.isBusy = true;
  label(wallet);
  await use(wallet, view).catch((problem) => view.turn === current.turn && tell(problem, view));
  wallet.isBusy = false;
  label(wallet);
}

async function use(wallet, view) {
  if (view.kind === "pair" && (view.accounts.length || view.problem)) {
    // A wallet that is already connected shows its list of accounts only when asked this way.
    await ask(wallet, "connection", "wallet_requestPermissions", [{ eth_accounts: {} }])
      .catch((problem) => { if (problem.code !== "wallet-error") throw problem; });
  }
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
        "try again, or press Ctrl-C in the terminal to stop");
    }
    if (error?.code === ALREADY_ASKING) {
      throw new Problem("pending", `a request is already open in ${name}`,
        "open the wallet, answer it, then try again");
    }
    throw new Problem("wallet-error", `the ${what} failed in ${name}: ${String(error?.message).slice(0, 200)}`,
      "unlock the wallet and any device behind it, then try again");
  }
}

// Acts on a switch of accounts in the wallet.
function follow(view) {
  const [first] = switchedTo;
  if (view.kind === "pair") post("offer", view.turn, { accounts: switchedTo }).catch(tell);
  if (view.kind !== "sign" || view.paired) return;
  if (switchedTo.some((account) => account.toLowerCase() === view.owner.toLowerCase())) return hush();
  tell(new Problem("switched", `the wallet is now on ${first}, but this request is for ${view.owner}`,
    view.canChangeAccount ? "switch back, or press Change beside the account" : "switch back to sign"));
}

$("use-code").onclick = () => {
  wantsCode = true;
  offerWallets(current);
  $("camera").focus();
};

addEventListener("eip6963:announceProvider", ({ detail: { info, provider } }) => {
  if (wallets.has(info.uuid)) return;
  const wallet = { name: String(info.name).slice(0, 40), provider, button: element("button"), isBusy: false };
  wallet.button.onclick = () => press(wallet);
  provider.on?.("accountsChanged", (accounts) => {
    switchedTo = accounts?.length ? accounts.map(String) : null;
    if (switchedTo && current) follow(current);
  });
  wallets.set(info.uuid, wallet);
  $("wallets").append(wallet.button);
  if (current) offerWallets(current);
});
dispatchEvent(new Event("eip6963:requestProvider"));

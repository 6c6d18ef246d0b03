// A phone wallet through WalletConnect. The command talks to the relay; the page only shows how it goes.
import { draw } from "./code.js";
import { $, hush, post, tell } from "./common.js";

export function showPhone(view) {
  const { connected, status, code, problem } = view.phone ?? {};
  const signs = connected && view.kind === "sign";
  $("phone").textContent = status ?? (signs ? "Sign on your phone" : "Phone wallet (WalletConnect)");
  $("phone").ariaDisabled = String(Boolean(status));
  $("phone").classList.toggle("primary", Boolean(signs));
  $("phone").onclick = () => {
    hush();
    post("phone", view.turn, null).catch(tell);
  };
  $("invitation").hidden = !code;
  $("uri").textContent = code?.uri;
  $("caution").textContent = code?.caution;
  if (code) {
    draw($("phone-code"), code.rows);
    $("phone-code").scrollIntoView({ block: "nearest" });
  }
  if (problem) tell(problem, view);
}

// A phone wallet through WalletConnect. The command talks to the relay; the page only shows how it goes.
import { draw } from "./code.js";
import { $, hush, post, tell } from "./common.js";

export function showPhone(view) {
  const { connected, status, code, problem } = view.phone ?? {};
  const signs = connected && view.kind === "sign";
  const send = (action) => () => {
    hush();
    post(action, view.turn, null).catch(tell);
  };
  $("phone").textContent = status ?? (signs ? "Sign on your phone" : "Phone wallet (WalletConnect)");
  $("phone").ariaDisabled = String(Boolean(status));
  $("phone").classList.toggle("primary", Boolean(signs || view.prefersPhone));
  $("by-phone").classList.toggle("first", Boolean(view.prefersPhone));
  $("phone").onclick = status ? null : send("phone");
  $("waiting").hidden = !status;
  $("again").hidden = !signs;
  $("again").onclick = send("phone");
  $("cancel").onclick = send("cancel-phone");
  $("invitation").hidden = !code;
  $("uri").textContent = code?.uri;
  $("caution").textContent = code?.caution;
  if (code) {
    draw($("phone-code"), code.rows);
    $("phone-code").scrollIntoView({ block: "nearest" });
  }
  if (problem) tell(problem, view);
}

// Follows the command in the terminal from step to step.
import { showCode } from "./code.js";
import { $, element, hush, paragraphs, post, sentence, sleep, tell, withCode } from "./common.js";
import { showPhone } from "./phone.js";
import { readFor } from "./reader.js";
import { offerWallets } from "./wallets.js";

const RETRY_MS = 1500;
const FEW_ROWS = 6;
let shownTurn;

function showPairing(view) {
  const listed = $("accounts").children.length;
  const wasOnMore = document.activeElement === $("more");
  $("accounts").replaceChildren(...view.accounts.map(({ address, path }) => {
    const button = element("button", element("code", address), element("small", path || "Use this account"));
    button.onclick = () => post("pick", view.turn, address).catch(tell);
    return button;
  }));
  $("more").hidden = !view.hasMore;
  $("more").onclick = () => post("more", view.turn, null).catch(tell);
  if (wasOnMore) $("accounts").children[listed]?.focus();
  $("how").hidden = view.accounts.length > 0;
  $("choice").hidden = view.accounts.length === 0;
  $("owner").textContent = view.owner;
  $("expected").hidden = !view.owner;
  const { problem } = view;
  $("warnings").replaceChildren(...paragraphs(problem ? [problem.message, problem.hint].map(sentence) : []));
}

function showChanges(changes) {
  $("changes").replaceChildren(...changes.map(([name, was, now, wider]) => Object.assign(
    element("li", element("b", wider ? "WIDER" : "narrower"), " ", element("span", `${name}: ${was} → `, element("strong", now))),
    { className: wider ? "wider" : "" })));
}

function showSigning(view) {
  $("step").textContent = `Signature ${view.step} of ${view.total}`;
  $("pips").replaceChildren(...Array.from({ length: view.total }, (_, index) =>
    Object.assign(element("span"), { className: index < view.step ? "reached" : "" })));
  $("rows").replaceChildren(...view.rows.map(([name, value, meaning]) => element("div",
    element("dt", name), element("dd", element("code", value), element("small", meaning)))));
  $("rows").classList.toggle("short", view.rows.length < FEW_ROWS);
  $("notes").replaceChildren(...view.notes.map((note) => element("li", ...withCode(note))));
  $("unpaired").hidden = view.paired;
  $("warnings").replaceChildren(...paragraphs(view.warnings));
  showChanges(view.changes);
  $("signer").textContent = view.owner;
  $("change").hidden = !view.canChangeAccount;
  $("change").onclick = () => post("another-account", view.turn, null).catch(tell);
}

function showRest({ kind, turn, title, text, ok, details = [], choices = {} }) {
  $("headline").textContent = title;
  $("text").replaceChildren(...withCode(text ?? "Keep this page open. It goes on by itself."));
  $("details").replaceChildren(...paragraphs(details));
  $("choices").replaceChildren(...Object.entries(choices).map(([word, meaning]) =>
    Object.assign(element("button", meaning), { onclick: () => post("decide", turn, word).catch(tell) })));
  $("mark").textContent = { wait: "···", question: "?" }[kind] ?? (ok ? "✓" : "!");
  $("mark").classList.toggle("stopped", ok === false);
}

function show(view) {
  document.title = `${view.title} · Agent Mandate`;
  $("title").textContent = view.title;
  $("traded").hidden = $("master").hidden = !view.subAccount;
  $("sub-account").textContent = view.subAccount;
  ({ pair: showPairing, sign: showSigning, wait: showRest, question: showRest, end: showRest })[view.kind](view);
  for (const part of document.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(view.kind);
  }
  Object.assign(document.body.dataset, { kind: view.kind, turn: view.turn ?? "" });
  offerWallets(view);
  if (view.turn !== shownTurn) {
    shownTurn = view.turn;
    hush();
    showCode(view);
    readFor(view);
    $(view.kind === "pair" || view.kind === "sign" ? "title" : "headline").focus();
  }
  showPhone(view);
}

async function follow() {
  let revision = -1;
  for (;;) {
    try {
      const view = await post("state", "", revision);
      if (view.revision !== revision) show(view);
      if (view.kind === "end") return;
      revision = view.revision;
    } catch (problem) {
      const text = `${sentence(problem.message)} ${sentence(problem.hint ?? "reload the page")}`;
      show({ kind: "end", title: "This page is not connected", text, ok: false });
      if (problem.code !== "gone") return;
      revision = -1; // An SSH tunnel may come back.
      await sleep(RETRY_MS);
    }
  }
}

follow();

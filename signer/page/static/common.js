// Talking to the command in the terminal, and telling the person what it said.

export const $ = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1).replace(/\.+$/, "")}.`;

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // Strings become text nodes, never markup.
  return made;
}

export const withCode = (text) => text.split("`").map((part, index) => index % 2 ? element("code", part) : part);

// Lines from the command, where an indented one is an item under the line before it.
export const paragraphs = (lines) => lines.map((line) =>
  Object.assign(element("p", ...withCode(line.trim())), { className: line.startsWith(" ") ? "item" : "" }));

export class Problem extends Error {
  constructor(code, message, hint) {
    super(message);
    Object.assign(this, { code, hint });
  }
}

// The first key that the server sees claims the address. It is stored so that a reload works.
function browserKey() {
  const key = localStorage.getItem(location.pathname) ?? crypto.randomUUID();
  localStorage.setItem(location.pathname, key);
  return key;
}

export async function post(action, turn, value) {
  const body = value instanceof Blob ? value : JSON.stringify(value);
  const headers = { "X-Browser-Key": browserKey() };
  let response, reply;
  try {
    response = await fetch(`${action}?turn=${turn}`, { method: "POST", headers, body });
    reply = await response.json();
  } catch {
    throw new Problem("gone", "the command in the terminal does not answer",
      "if it has ended, run it again and open the new address");
  }
  if (!response.ok) throw new Problem(reply.error.code, reply.error.message, reply.error.hint);
  return reply;
}

// The notice goes at the end of the section that it is `about`, where it covers nothing.
// `ifUnsigned` says how things stand while the current request has no signature.
export function tell(problem, { about = "extension", calm = false, ifUnsigned = "" } = {}) {
  if (problem.code === "step-over") return;
  const cause = sentence(problem.message);
  // The camera reports the same code many times a second; a screen reader should hear it once.
  const repeated = $("cause").textContent === cause.replaceAll("`", "");
  const outranked = calm && !$("notice").classList.contains("calm");
  if (!$("notice").hidden && (repeated || outranked)) return;
  $("cause").replaceChildren(...withCode(cause));
  $("remedy").replaceChildren(...withCode(`${ifUnsigned} ${sentence(problem.hint ?? "reload the page")}`.trim()));
  $("notice").classList.toggle("calm", calm);
  $("notice").hidden = false;
  $(about).append($("notice"));
  // A calm notice must not move a code that a wallet is reading.
  if (!calm) $("notice").scrollIntoView({ block: "nearest" });
}

export function hush() {
  $("notice").hidden = true;
}

// The animated request.
import { $, Problem, hush, post, sleep, tell } from "./common.js";

let current = null;

export async function showCode(view) {
  current = view;
  $("code").hidden = true; // A wallet must not be offered the last step's request.
  for (let shown = 0; current === view && view.kind === "sign"; shown++) {
    const pause = sleep(Number($("speed").value));
    const fragment = Number($("density").value);
    const isShown = $("request").offsetParent !== null;
    // The main loop reports a lost server; here a missed frame is just skipped.
    const rows = isShown && await post("code", view.turn, { fragment, shown }).catch(() => null);
    if (rows && current === view) draw($("code"), rows);
    await pause;
  }
}

$("density").onchange = () => {
  showCode({ ...current }); // A new object, which ends the running loop.
  // A wallet that has read one frame ignores every frame of another size.
  hush();
  tell(new Problem("density", "the code has changed",
    "if the wallet had begun to read it, close its scanner and open it again"), { about: "request", calm: true });
};

export function draw(canvas, rows) {
  const paper = canvas.parentElement;
  // Whole device pixels for each module, or their edges blur.
  const room = Math.min(paper.clientWidth, paper.clientHeight) * devicePixelRatio;
  const side = Math.floor(room / rows.length) * rows.length;
  canvas.style.width = `${side / devicePixelRatio}px`;
  canvas.width = canvas.height = rows.length;
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, rows.length, rows.length);
  pen.fillStyle = "#000";
  rows.forEach((row, y) => [...row].forEach((dark, x) => dark === "1" && pen.fillRect(x, y, 1, 1)));
  canvas.hidden = false;
}

// The wallet's codes, by camera, paste or picture. The server does the decoding.
import { $, Problem, hush, post, sleep, tell } from "./common.js";

const FRAME_MS = 100;
const IDLE_MS = 3000;
const STILL_IN_VIEW = ["wrong-request", "wrong-type"];
const CAMERA_TROUBLE = {
  NotAllowedError: ["the browser was refused the camera", "allow it beside the address bar"],
  NotFoundError: ["this computer has no camera", "plug one in"],
};

const video = $("video");
let current = null;
let wanted = false;
let idleTimer;

export function readFor(view) {
  current = view.kind === "pair" || view.kind === "sign" ? view : null;
  $("paste").value = "";
  showProgress(null);
  clearTimeout(idleTimer);
  // Between two steps the camera stays on, since some browsers would ask for it again.
  if (!current) idleTimer = setTimeout(stop, view.kind === "end" ? 0 : IDLE_MS);
  else if (wanted && !$("camera").disabled) start();
}

async function start() {
  $("camera").disabled = true;
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720 } });
    stream.getTracks()[0].onended = stop;
    video.srcObject = stream;
    [wanted, video.hidden, $("camera").hidden] = [true, false, true];
    showProgress(null);
    if (current) watch(stream);
    else stop();
  } catch (error) {
    [wanted, $("camera").disabled] = [false, false];
    const [cause, remedy] = CAMERA_TROUBLE[error.name]
      ?? ["the camera did not start", "close other programs that use it"];
    tell(new Problem("no-camera", cause,
      `${remedy} and try again, or paste the code's text, or choose a picture of it`), { about: "reader" });
  }
}

function stop() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  [video.hidden, $("camera").hidden, $("camera").disabled] = [true, false, false];
  showProgress(null);
}

async function watch(stream) {
  while (video.srcObject === stream) {
    const pause = sleep(FRAME_MS);
    if (current && video.videoWidth) await send("camera", current, await snapshot());
    await pause;
  }
}

function snapshot() {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
}

async function send(action, view, blob) {
  try {
    const progress = await post(action, view.turn, blob);
    if (view === current) showProgress(progress);
  } catch (problem) {
    const calm = action === "camera" && STILL_IN_VIEW.includes(problem.code);
    if (view === current) tell(problem, { about: "reader", calm });
  }
}

function showProgress(progress) {
  const idle = video.srcObject ? "Hold it steady, about 25 cm away" : "Pictures go only to the command you ran";
  $("status").textContent = progress ? `${progress[0]} of ${progress[1]} parts read` : idle;
  $("progress").hidden = !progress;
  if (progress) [$("progress").max, $("progress").value] = [progress[1], progress[0]];
}

async function upload(blobs) {
  const view = current;
  hush();
  for (const blob of blobs) await send("upload", view, blob);
}

$("camera").onclick = () => {
  hush();
  start();
};
$("browse").onclick = () => $("file").click();
$("file").onchange = () => {
  upload([...$("file").files]);
  $("file").value = "";
};
$("manual").onsubmit = (event) => {
  event.preventDefault();
  upload([new Blob([$("paste").value])]);
  $("paste").value = ""; // It may have been a secret, pasted by mistake.
};
$("paste").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("manual").requestSubmit();
};
$("paste").onpaste = (event) => upload([...event.clipboardData.files]);

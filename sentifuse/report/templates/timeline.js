"use strict";
// The user's text only ever becomes text nodes.
const get = (id) => document.getElementById(id);
const { files, seconds, targets, lines, titles } = JSON.parse(get("data").textContent);
const [player, scroller, track, transcript] = ["player", "scroller", "track", "transcript"].map(get);
const buttons = [...transcript.querySelectorAll("button")];
const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 18000];
const MOST_PIXELS_A_SECOND = 40, UP = "21, 128, 61", DOWN = "185, 28, 28";
let current = 0, file = null, stopAt = Infinity, zoom = 1;

const percent = (time) => `${(100 * time) / seconds}%`;
const signed = (x) => (x < 0 ? "−" : "+") + Math.abs(x).toFixed(2);

function element(tag, children = [], properties = {}, style = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

function explanationOf({ shown, name, seeds, explanation: { baseline, contributions, words } }, target) {
  const parts = titles.filter(([part]) => part in contributions);
  const widest = Math.max(...Object.values(contributions).map(Math.abs), ...words.map((w) => Math.abs(w.effect)), 1e-9);
  const row = (title, value, bar) =>
    element("tr", [element("th", [title]), element("td", [signed(value)], { className: "number" }), element("td", bar)]);
  const bar = (value) => {
    const width = (50 * Math.abs(value)) / widest, background = `rgb(${value < 0 ? DOWN : UP})`;
    return element("div", [], { className: "bar" }, { width: `${width}%`, marginLeft: `${value < 0 ? 50 - width : 50}%`, background });
  };
  const word = ({ word, effect }) => {
    const background = `rgba(${effect < 0 ? DOWN : UP}, ${(0.5 * Math.abs(effect)) / widest})`;
    return element("span", [word], { className: "word", title: signed(effect) }, { background });
  };
  const strongest = [...words].sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect)).slice(0, 3);
  const spread = `${name ? `The probability of ${name}. ` : ""}Seeds: ${[Math.min(...seeds), Math.max(...seeds)].map(signed).join(" to ")}`;
  return [
    element("h2", [`${target}: ${shown} `, element("small", [spread], {}, { fontWeight: 400 })]),
    element("table", [
      row("With nothing", baseline, []),
      ...parts.map(([part, title]) => row(title, contributions[part], [bar(contributions[part])])),
    ]),
    element("p", words.flatMap((one) => [word(one), " "]), { dir: "auto" }),
    element("p", words.length ? [element("small", ["Words that mattered: " + strongest.map((w) => `${w.word} ${signed(w.effect)}`).join(", ")])] : []),
  ];
}

function show(number) {
  buttons[current].removeAttribute("aria-current");
  buttons[current].tabIndex = -1;
  current = Math.min(Math.max(number, 0), lines.length - 1);
  const { place: [start, end], points, missing } = lines[current], button = buttons[current];
  button.setAttribute("aria-current", "true");
  button.tabIndex = 0;
  scroller.setAttribute("aria-valuenow", current + 1);
  scroller.setAttribute("aria-valuetext", [...button.children].map((part) => part.textContent).join(", "));
  Object.assign(get("chosen").style, { left: percent(start), width: percent(end - start) });
  get("explanation").replaceChildren(
    ...(points.length ? [] : [element("h2", ["Nothing to go on"])]),
    ...points.flatMap((point, n) => explanationOf(point, targets[n])),
    ...Object.entries(missing).map(([name, why]) => element("p", [element("small", [`${name} is masked: ${why}.`])])),
  );
  const below = button.offsetTop - transcript.scrollTop, right = get("chosen").offsetLeft - scroller.scrollLeft;
  if (below < 0 || below > transcript.clientHeight - button.offsetHeight) transcript.scrollTop += below - transcript.clientHeight / 3;
  if (right < 0 || right > scroller.clientWidth - 20) scroller.scrollLeft += right - scroller.clientWidth / 3;
}

// Go to a line. If it is played, the player stops at its end, so that its explanation stays in view.
function choose(number, play) {
  show(number);
  if (!player) return;
  player.pause();
  if (!lines[current].clip) return;
  const [own, start, end] = lines[current].clip;
  if (own !== file) {
    get("fault").hidden = true;
    player.src = files[(file = own)];
  }
  player.currentTime = Math.max(start, 0);
  stopAt = play && end !== null ? end : Infinity;
  if (play) player.play().catch(() => {}); // a fault of the file is shown by its own event
}

function nearest(time) {
  const distance = ({ place: [start, end] }) => Math.max(start - time, time - end, 0) + Math.abs(start + end - 2 * time) / 1e6;
  return lines.reduce((best, line, n) => (distance(line) < distance(lines[best]) ? n : best), 0);
}

function follow() {
  const { clip, place } = lines[current];
  if (!clip || clip[0] !== file) return;
  const time = player.currentTime + place[0] - Math.max(clip[1], 0);
  get("playhead").style.left = percent(Math.min(time, seconds));
  if (player.currentTime >= stopAt) player.pause();
  if (player.paused || stopAt < Infinity || (place[0] <= time && time < place[1])) return;
  const spoken = lines.findIndex((line) => line.clip?.[0] === file && line.place[0] <= time && time < line.place[1]);
  if (spoken >= 0) show(spoken);
}

function setZoom(factor) {
  zoom = Math.max(1, Math.min(zoom * factor, (MOST_PIXELS_A_SECOND * seconds) / scroller.clientWidth));
  track.style.width = `${100 * zoom}%`;
  const step = TICK_SECONDS.find((one) => (one / seconds) * track.clientWidth > 80) ?? seconds;
  const clock = (time) => new Date(1000 * time).toISOString().slice(time < 3600 ? 14 : 11, 19).replace(/^0/, "");
  const tick = (_, n) => element("span", [clock(n * step)], {}, { left: percent(n * step) });
  get("ticks").replaceChildren(...Array.from({ length: Math.ceil(seconds / step) }, tick));
  scroller.scrollLeft = get("chosen").offsetLeft - scroller.clientWidth / 2;
}

function onKey(event) {
  const steps = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: lines.length, Home: -lines.length };
  const factors = { "+": 2, "=": 2, "-": 0.5 };
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in steps) choose(current + steps[event.key], false);
  else if (event.key in factors) setZoom(factors[event.key]);
  else if (event.key === " " && player && !player.paused) player.pause();
  else if (event.key === "Enter" || event.key === " ") choose(current, true);
  else return;
  event.preventDefault();
  if (event.currentTarget === transcript) buttons[current].focus({ preventScroll: true });
}

scroller.addEventListener("keydown", onKey);
transcript.addEventListener("keydown", onKey);
track.addEventListener("click", (event) => {
  const { left, width } = track.getBoundingClientRect();
  choose(nearest((seconds * (event.clientX - left)) / width), true);
});
transcript.addEventListener("click", (event) => {
  const number = buttons.indexOf(event.target.closest("button"));
  if (number >= 0) choose(number, true);
});
get("in").addEventListener("click", () => setZoom(2));
get("out").addEventListener("click", () => setZoom(0.5));
addEventListener("resize", () => setZoom(1));
player?.addEventListener("timeupdate", follow);
player?.addEventListener("pause", () => { if (player.paused) stopAt = Infinity; });
player?.addEventListener("play", function everyFrame() {
  follow();
  if (!player.paused) requestAnimationFrame(everyFrame);
});
player?.addEventListener("error", () => {
  get("fault").textContent = `This browser can't play ${decodeURIComponent(files[file])}. Keep the file in its place beside this page, as MP4, WebM, MP3 or WAV.`;
  get("fault").hidden = false;
});
choose(0, false);
setZoom(1);

"use strict";
const task = JSON.parse(document.getElementById("task").textContent);
const byId = (id) => document.getElementById(id);
const cards = [...byId("cards").children];
const inputs = cards.map((card) => card.querySelector("input"));
const KEYS = "1234567890";
let current = 0;

function restore() {
  try {
    const labels = JSON.parse(localStorage.getItem(task.key)) ?? [];
    inputs.forEach((input, at) => { input.value = labels[at] ?? ""; });
  } catch { /* A browser may forbid storage; saving the file still works. */ }
}

function remember() {
  try {
    localStorage.setItem(task.key, JSON.stringify(inputs.map((input) => input.value)));
  } catch { /* As above. */ }
}

function choices() {
  const names = task.images[current].offered.map((id) => task.classes[id]);
  // Where classes are numbers, a digit must never give another class than its own.
  const numbered = task.classes.some((name) => /^\d+$/.test(name));
  const ownKey = (name) => (/^\d$/.test(name) ? name : undefined);
  const offered = names.map((name, at) => ({ name, key: numbered ? ownKey(name) : KEYS[at] }));
  return [...offered, { name: task.unknown, key: "u" }];
}

function draw() {
  const image = cards[current].querySelector("img");
  byId("shown").hidden = !image;
  if (image) byId("shown").src = image.src;
  byId("choices").replaceChildren(...choices().map(({ name, key }) => {
    const button = Object.assign(document.createElement("button"), { type: "button", onclick: () => give(name) });
    if (key && key !== name) button.append(Object.assign(document.createElement("kbd"), { textContent: key }));
    button.append(name);
    button.classList.toggle("suggested", name === task.images[current].suggestion);
    button.setAttribute("aria-pressed", name === inputs[current].value);
    return button;
  }));
  cards.forEach((card, at) => {
    card.classList.toggle("current", at === current);
    card.classList.toggle("labelled", inputs[at].value.trim() !== "");
  });
  byId("progress").textContent = `${inputs.filter((input) => input.value.trim()).length} of ${cards.length} labelled`;
}

function show(at) {
  current = Math.max(0, Math.min(at, cards.length - 1));
  const grid = byId("cards"), card = cards[current];
  card.focus({ preventScroll: true });
  grid.scrollTop = Math.max(Math.min(grid.scrollTop, card.offsetTop - 8), card.offsetTop + card.offsetHeight + 8 - grid.clientHeight);
  draw();
}

function give(name) {
  inputs[current].value = name;
  remember();
  show(current + (name ? 1 : 0));
}

function cell(text) {
  const inert = new RegExp(`^${task.formula}`).test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

function save() {
  const rows = task.images.map(({ path, suggestion }, at) => [path, inputs[at].value.trim(), suggestion].map(cell));
  // The byte order mark makes Excel read the file as UTF-8.
  const text = `\ufeff${[task.columns, ...rows].map((row) => row.join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "review.csv" }).click();
}

function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const desk = byId("stage").parentElement.getBoundingClientRect();
  if (desk.bottom < 0 || desk.top > innerHeight) return;
  const chosen = choices().find(({ key }) => key === event.key.toLowerCase());
  const actions = event.target.matches("#cards input") ? {
    Enter: () => give(event.target.value),
    Escape: () => show(current),
  } : {
    ...(chosen && { [event.key]: () => give(chosen.name) }),
    ...(!event.target.matches("button, summary") && { Enter: () => give(task.images[current].suggestion) }),
    ArrowLeft: () => show(current - 1),
    ArrowRight: () => show(current + 1),
    Backspace: () => give(""),
    Delete: () => give(""),
    "/": () => { inputs[current].focus(); inputs[current].select(); },
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

byId("known").append(...[...new Set([...task.classes, task.unknown])].map((name) => new Option(name)));
cards.forEach((card, at) => card.addEventListener("focusin", () => { current = at; draw(); }));
byId("cards").addEventListener("input", () => { remember(); draw(); });
byId("save").addEventListener("click", save);
addEventListener("keydown", press);
addEventListener("storage", () => { restore(); draw(); });
restore();
current = Math.max(0, inputs.findIndex((input) => !input.value));
draw();

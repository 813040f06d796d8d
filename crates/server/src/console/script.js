"use strict";

const main = document.querySelector("main");
const parse = (text) => new DOMParser().parseFromString(text, "text/html");
const each = (root, selector) => [...root.querySelectorAll(selector)];
const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// Each part as the server last sent it. A part that has not changed is left alone.
const sent = new Map([...main.children].map((part) => [part.id, part.outerHTML]));

function prepare(part) {
  const format = { dateStyle: "medium", timeStyle: "medium" };
  for (const time of each(part, "time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, format);
  }
  for (const clock of each(part, "[data-ticks]")) {
    clock.dataset.from = performance.now() - clock.dataset.ticks;
  }
  each(part, ".graph").forEach((graph) => zoom(graph, scale));
}

function tick() {
  for (const clock of document.body.matches(".offline") ? [] : each(main, "[data-ticks]")) {
    const all = Math.floor((performance.now() - clock.dataset.from) / 1000);
    const parts = { h: Math.floor(all / 3600), m: Math.floor(all / 60) % 60, s: all % 60 };
    const text = Object.entries(parts).map(([unit, count]) => (count ? count + unit : ""));
    clock.textContent = text.join("") || clock.textContent;
  }
}

// A graph keeps a size at which it can be read, and scrolls, until someone asks for another.
let scale = 1;

function zoom(graph, factor) {
  graph.style.width = `${graph.getAttribute("width") * factor}px`;
}

function centre(drawing) {
  const stop = drawing.querySelector("rect.current, rect.failed") ?? drawing.querySelector("rect");
  const [frame, box] = [drawing, stop ?? drawing].map((part) => part.getBoundingClientRect());
  drawing.scrollBy(box.x - frame.x - (frame.width - box.width) / 2, box.y - frame.y - frame.height / 2);
}

document.addEventListener("click", ({ target }) => {
  const drawing = target.dataset.zoom && target.closest("section").querySelector(".drawing");
  if (!drawing) return;
  const graph = drawing.querySelector(".graph");
  const fit = Math.min(1, (drawing.clientWidth - 20) / graph.getAttribute("width"));
  scale = target.dataset.zoom === "fit" ? fit : scale * target.dataset.zoom;
  zoom(graph, scale);
});

/** Keeps what the reader has typed, opened, scrolled to and focused. */
function replace(old, part) {
  const pairs = (selector) => {
    const fresh = each(part, selector);
    return each(old, selector).flatMap((one, index) => (fresh[index] ? [[one, fresh[index]]] : []));
  };
  const places = pairs("[tabindex]").map(([one, other]) => [other, one.scrollLeft, one.scrollTop]);
  const focused = pairs("a, button, summary, input, select, textarea, [tabindex]").find(
    ([one, other]) => one === document.activeElement && one.textContent === other.textContent,
  );
  pairs("details").forEach(([one, other]) => (other.open = one.open));
  for (const field of each(old, "input:not([type=hidden]), select, textarea")) {
    const fresh = each(part, "[name]").find((other) => other.name === field.name && other.id === field.id);
    if (fresh) fresh.value = field.value;
  }
  old.replaceWith(part);
  places.forEach(([place, left, top]) => place.scrollTo(left, top));
  focused?.[1].focus({ preventScroll: true });
}

// An answer must go to the question that the person saw. So no question gives its place to another: one that
// has been answered stays, and says so, and a new one comes after the others.
const isBlank = (card) => each(card, "textarea").every((field) => !field.value);

async function close(card) {
  if (card.matches(".closed") || card.dataset.asking) return;
  card.dataset.asking = "true";
  const text = await fetch(card.dataset.address).then((response) => response.text(), () => "");
  const fate = parse(text).getElementById("fate");
  delete card.dataset.asking;
  if (!fate) return;
  fate.id = "";
  card.classList.add("closed");
  each(card, "button").forEach((button) => (button.disabled = true));
  card.append(fate);
}

document.addEventListener("visibilitychange", () => {
  each(main, ".closed").filter(isBlank).forEach((card) => card.remove());
});

// Something above it may still grow or go, and bring another button under the pointer.
let pointer = [-1, -1];
let newcomer = {};
const underPointer = () => document.elementFromPoint(...pointer)?.closest("button");
const meaning = (button) => button && [button.form?.action, button.value].join();

document.addEventListener("pointermove", (event) => (pointer = [event.clientX, event.clientY]));
document.addEventListener("click", (event) => {
  const button = event.target.closest("form[method=post] button");
  const hasJustCome = event.detail > 0 && meaning(button) === newcomer.meaning && performance.now() < newcomer.until;
  if (button && (event.detail > 1 || hasJustCome)) event.preventDefault();
  if (button && hasJustCome) say(button.form, "alert", "The page has just moved. Look again, and then click.");
});

function update(page) {
  const [fresh, aimedAt] = [page.querySelector("main"), meaning(underPointer())];
  const ids = new Set([...fresh.children].map((part) => part.id));
  for (const part of [...main.children].filter((part) => !ids.has(part.id))) {
    const hasMoved = page.getElementById(part.id) && isBlank(part);
    if (part.matches(".question") && !hasMoved) close(part);
    else part.remove();
  }
  let previous = null;
  for (const part of [...fresh.children]) {
    const old = [...main.children].find((other) => other.id === part.id);
    if (!old || sent.get(part.id) !== part.outerHTML) {
      sent.set(part.id, part.outerHTML);
      prepare(part);
      while (!old && previous?.nextElementSibling?.matches(".question")) previous = previous.nextElementSibling;
      if (old) replace(old, part);
      else if (previous) previous.after(part);
      else main.prepend(part);
      previous = part;
    } else {
      previous = old;
    }
  }
  document.title = page.title;
  main.dataset.tag = fresh.dataset.tag ?? "";
  if (meaning(underPointer()) !== aimedAt) {
    newcomer = { meaning: meaning(underPointer()), until: performance.now() + 700 };
  }
}

// A page with a tag is held by the server until it changes. One that is not live only asks if the server is there.
async function follow() {
  for (let pause = 200; ; ) {
    await sleep(document.hidden ? 5000 : pause);
    const [isLive, tag] = ["live" in main.dataset, main.dataset.tag];
    // A browser has only six connections to a server, so a hidden page holds none.
    const headers = tag ? { "If-None-Match": tag, ...(!document.hidden && { Prefer: "wait" }) } : {};
    const signal = AbortSignal.timeout(tag ? 20000 : 10000);
    const [began, edition] = [performance.now(), submitted];
    const response = await fetch(isLive ? location.href : "/health", { headers, signal }).catch(() => null);
    if (response?.status === 401) return location.reload();
    const text = response?.ok && (await response.text().catch(() => null));
    if (text && isLive && edition === submitted) update(parse(text));
    const isOffline = !text && ![304, 429].includes(response?.status);
    document.body.classList.toggle("offline", isOffline);
    document.getElementById("offline").hidden = !isOffline;
    pause = tag && !isOffline ? 200 : Math.max(1000, 2 * (performance.now() - began));
    pause = Math.min(pause, 5000);
  }
}

function say(form, role, text) {
  const line = Object.assign(document.createElement("p"), { className: role === "alert" ? "problem" : "quiet", role });
  line.textContent = text;
  each(form, ":scope > [role]").forEach((earlier) => earlier.remove());
  form.append(line);
}

// A refusal is shown in its form, so that nothing typed is lost.
let submitted = 0;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  const page = response && parse(await response.text());
  submitted++;
  if (response?.redirected) {
    const [isHere, done] = [response.url === location.href.split("#")[0], event.submitter?.dataset.done];
    if (!isHere) return location.assign(response.url);
    if (!done && !form.closest("main > .question")) return location.reload();
    form.reset();
    each(form, ":scope > [role]").forEach((earlier) => earlier.remove());
    if (done) say(form, "status", done);
    update(page);
  } else {
    const refusal = page?.querySelector("[role=alert]")?.textContent;
    say(form, "alert", refusal ?? (response ? "Sign in again, in another tab." : "The server does not answer."));
  }
  form.ariaBusy = "false";
});

prepare(main);
each(main, ".drawing").forEach(centre);
setInterval(tick, 500);
follow();

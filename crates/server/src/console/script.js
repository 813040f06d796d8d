"use strict";

const main = document.querySelector("main");
const parse = (text) => new DOMParser().parseFromString(text, "text/html");

// Each part as the server last sent it. A part that has not changed is left alone, with whatever
// has been typed into it.
const sent = new Map([...main.children].map((part) => [part.id, part.outerHTML]));

function showLocalTimes(part) {
  const format = { dateStyle: "medium", timeStyle: "medium" };
  for (const time of part.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, format);
  }
}

function replace(old, part) {
  const each = (root, selector) => [...root.querySelectorAll(selector)];
  const focusable = "a, button, summary, [tabindex]";
  const focused = each(old, focusable).indexOf(document.activeElement);
  const opened = each(old, "details").map((details) => details.open);
  each(part, "details").forEach((details, index) => (details.open = opened[index] ?? details.open));
  old.replaceWith(part);
  each(part, focusable)[focused]?.focus({ preventScroll: true });
}

function update(page) {
  const fresh = page.querySelector("main");
  const ids = new Set([...fresh.children].map((part) => part.id));
  for (const part of [...main.children].filter((part) => !ids.has(part.id))) {
    part.remove();
  }
  let previous = null;
  for (const part of [...fresh.children]) {
    const old = document.getElementById(part.id);
    if (!old || sent.get(part.id) !== part.outerHTML) {
      sent.set(part.id, part.outerHTML);
      showLocalTimes(part);
      if (old) replace(old, part);
      else if (previous) previous.after(part);
      else main.prepend(part);
    }
    previous = document.getElementById(part.id);
  }
  document.title = page.title;
  main.dataset.tag = fresh.dataset.tag ?? "";
  main.toggleAttribute("data-live", "live" in fresh.dataset);
}

async function follow() {
  while ("live" in main.dataset) {
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 10000 : 1000));
    const headers = main.dataset.tag ? { "If-None-Match": main.dataset.tag } : {};
    const response = await fetch(location.href, { headers }).catch(() => null);
    if (response?.status === 401) return location.reload();
    const text = response?.ok && (await response.text().catch(() => null));
    if (text) update(parse(text));
    document.getElementById("offline").hidden = Boolean(text) || response?.status === 304;
  }
}

// A refusal is shown in its form, so that nothing typed is lost.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  if (response?.redirected) {
    const isHere = response.url === location.href.split("#")[0];
    return isHere ? location.reload() : location.assign(response.url);
  }
  const refusal = response && parse(await response.text()).querySelector("[role=alert]");
  const problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
  problem.textContent =
    refusal?.textContent ?? (response ? "Sign in again, in another tab." : "The server does not answer.");
  form.querySelector("[role=alert]")?.remove();
  form.append(problem);
  form.ariaBusy = "false";
});

showLocalTimes(main);
follow();

// Keyboard use and selection. Every page works without this script.
//
// A decision must cover what was shown and nothing else, while mail arrives and rows move. So the
// cursor and the ticks are kept by id, for each list, in the tab's sessionStorage. If the browser
// refuses storage, they last as long as the page.
"use strict";
const one = (selector, within = document) => within.querySelector(selector);
const every = (selector) => [...document.querySelectorAll(selector)];
const form = one("[data-list]"), rows = every(".row"), boxes = every(".row [name=pick]");
const idOf = (element) => element.closest(".row").dataset.id;
const DOUBLE_TAP_MS = 500, FINGER_PX = 44;

// `memory.lists` holds, for each list, its `ticks` and its `trail`: the cursor's id, and then the
// other rows of that screen in the order in which to go on to them.
let memory, list, cursor, lastBox, tap, lastTap, shownAt, busy;

function load() {
  try { return JSON.parse(sessionStorage.filterd); } catch { return { lists: {} }; }
}

function save() {
  try { sessionStorage.filterd = JSON.stringify(memory); } catch { /* See the top. */ }
}

// The cursor follows the focus, and is moved only by moving the focus, so the two always agree.
function point(row) {
  cursor?.classList.remove("cursor");
  cursor = row;
  cursor?.classList.add("cursor");
  const at = rows.indexOf(row);
  list.trail = row ? [...rows.slice(at), ...rows.slice(0, at).reverse()].map(idOf) : [];
  save();
}

function go(row) {
  if (!row) return;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
  // A window in the background gets no focus events.
  point(row);
}

for (const row of rows) row.tabIndex = -1;
document.addEventListener("focusin", ({ target }) => form && point(target.closest(".row")));

function tick(box, on) {
  if (on) list.ticks[idOf(box)] = { value: box.value, count: Number(box.dataset.count) };
  else delete list.ticks[idOf(box)];
}

function showTicks() {
  const all = one("#all"), chosen = one("#chosen");
  if (!all) return;
  for (const box of boxes) {
    // A campaign that has grown since it was ticked keeps its old value, and shows as part ticked.
    const kept = list.ticks[idOf(box)];
    box.checked = kept?.value === box.value;
    box.indeterminate = Boolean(kept) && !box.checked;
    if (box.checked) tick(box, true);
  }
  const count = Object.values(list.ticks).reduce((sum, kept) => sum + kept.count, 0);
  all.checked = boxes.every((box) => box.checked);
  all.indeterminate = count > 0 && !all.checked;
  chosen.textContent = count ? chosen.dataset.words.replace("{n}", count.toLocaleString()) : "";
  for (const button of every(".bulk button, #clear")) button.disabled = !count;
  save();
}

// Ticks on other pages have no box here, so they need a button to clear them, and adding to the form.
const clear = Object.assign(document.createElement("button"), {
  id: "clear", type: "button", className: "small", textContent: one("#chosen")?.dataset.clear ?? "✕",
});
one("#chosen")?.after(clear);
form?.addEventListener("formdata", ({ formData }) => {
  formData.delete("pick");
  for (const { value } of Object.values(list.ticks)) formData.append("pick", value);
});
// On Back, the browser would otherwise restore ticks of its own, by position.
form?.setAttribute("autocomplete", "off");

// The second tap of a double tap lands on the next page, where another row has moved under the
// finger. A click that is made by a key has no `detail`, and is never held back.
function isSecondTap({ target, detail, clientX, clientY }) {
  if (!detail || !lastTap || !target.closest(".list, .flash")) return false;
  const distance = Math.hypot(clientX - lastTap.x, clientY - lastTap.y);
  return distance < FINGER_PX && Date.now() - shownAt < DOUBLE_TAP_MS;
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (isSecondTap(event)) return event.preventDefault();
  tap = event.detail ? { x: event.clientX, y: event.clientY } : null;
  if (target.id === "back") history.back();
  if (target.id === "all") for (const box of boxes) tick(box, target.checked);
  else if (target === clear) {
    list.ticks = {};
    one("#all").focus();
  } else if (boxes.includes(target)) {
    const ends = [target, (event.shiftKey && lastBox) || target].map((box) => boxes.indexOf(box));
    for (const box of boxes.slice(Math.min(...ends), Math.max(...ends) + 1)) tick(box, target.checked);
    lastBox = target;
  } else return;
  showTicks();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("textarea, select, input:not([type=checkbox])")) {
    if (key === "Escape") target.blur();
    return;
  }
  // Enter on a checkbox would press the form's first enabled button, which may be Release.
  if (key === "Enter" && target.type === "checkbox") return event.preventDefault();
  const named = `key="${CSS.escape(key)}"]`;
  let control = one(`[data-${named}:not(:disabled)`) ?? (cursor && one(`[data-row-${named}`, cursor));
  if (key === "j" || key === "k") go(rows[cursor ? rows.indexOf(cursor) + (key === "j" ? 1 : -1) : 0]);
  else if (cursor && key === "x") control = one("[name=pick]", cursor);
  else if (cursor && (key === "o" || (key === "Enter" && target === cursor))) control = one(".summary", cursor);
  // A key that is held down must not decide one message after another.
  if (!control || event.repeat) return;
  event.preventDefault();
  if (control.type === "search") control.focus();
  else control.click();
});

// Screen readers seldom announce aria-busy, so the button's name is also said in a live region.
const spoken = Object.assign(document.createElement("p"), { className: "spoken" });
spoken.setAttribute("aria-live", "polite");
document.body.append(spoken);

function showBusy(button) {
  busy?.removeAttribute("aria-busy");
  busy = button;
  busy?.setAttribute("aria-busy", "true");
  spoken.textContent = busy ? `${busy.getAttribute("aria-label") ?? busy.textContent}…` : "";
}

document.addEventListener("submit", (event) => {
  const { target, submitter } = event;
  // A second press would act on a list that is no longer the one on the screen.
  if (busy) return event.preventDefault();
  if ((submitter?.formMethod || target.method) !== "post") return;
  showBusy(submitter);
  memory.tap = tap;
  if (["all", "decision"].includes(submitter?.name)) list.ticks = {};
  if (submitter?.name === "action") {
    // A button names its own message or campaign, or else it is for the ticks.
    const pick = submitter.value.split(" ")[1];
    memory.decided = pick ? [pick.split("@")[0]] : Object.keys(list.ticks);
  } else {
    // After an undo, the cursor would be on the neighbour of the message that came back.
    list.trail = [];
  }
  if (target.matches("[action=sign-out]")) memory = { lists: {} };
  save();
});
// If the wait is stopped, this page stays, and its buttons must work again.
window.navigation?.addEventListener("navigateerror", () => showBusy(null));

function start() {
  // Whoever signs in next may be somebody else.
  const { lists, decided = [], tap: carried } = one("[action=sign-in]") ? { lists: {} } : load();
  const failed = one(".cause");
  memory = { lists };
  lastTap = carried;
  shownAt = Date.now();
  showBusy(null);
  // Ticks are dropped only now, so that a decision that was refused can be tried again.
  if (!failed) for (const { ticks } of Object.values(lists)) for (const id of decided) delete ticks[id];
  list = { ticks: {}, trail: [] };
  // Every recipient's list has the same name, so their address tells them apart.
  if (form) list = lists[form.dataset.list + (one(".own")?.textContent ?? "")] ??= list;
  // Only a decision moves the cursor on. If its row has gone for another reason, there is no cursor.
  const wanted = decided.includes(list.trail[0]) ? list.trail : list.trail.slice(0, 1);
  go(wanted.map((id) => rows.find((row) => idOf(row) === id)).find(Boolean));
  showTicks();
  save();
  one("#back")?.removeAttribute("hidden");
  // This makes the answer to a POST an ordinary entry in the history, which Back can fetch again.
  if (!failed) history.replaceState(null, "", location.href.replace("/import-rules", "/rules"));
}

start();
addEventListener("pageshow", ({ persisted }) => persisted && start());

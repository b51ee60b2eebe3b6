// Keyboard use and selection. Every page works without this script.
"use strict";
const one = (selector, within = document) => within.querySelector(selector);
const rows = [...document.querySelectorAll(".row")];
const ticks = [...document.querySelectorAll("[name=pick][type=checkbox]")];
const ticked = () => ticks.filter((tick) => tick.checked);
let cursor = -1;
let lastTick = null;

function point(index) {
  rows[cursor]?.classList.remove("cursor");
  cursor = Math.max(0, Math.min(index, rows.length - 1));
  rows[cursor]?.classList.add("cursor");
  rows[cursor]?.scrollIntoView({ block: "nearest" });
}

function showSelection() {
  const all = one("#all"), chosen = one("#chosen"), some = ticked();
  if (!all) return;
  const count = some.reduce((sum, tick) => sum + Number(tick.dataset.count), 0);
  all.checked = some.length === ticks.length;
  all.indeterminate = count > 0 && !all.checked;
  chosen.textContent = count ? chosen.dataset.words.replace("{n}", count.toLocaleString()) : "";
  for (const button of document.querySelectorAll(".bulk button")) button.disabled = !count;
}

document.addEventListener("click", ({ target, shiftKey }) => {
  if (target.id === "back") history.back();
  if (target.id === "all") for (const tick of ticks) tick.checked = target.checked;
  if (ticks.includes(target)) {
    if (shiftKey && lastTick) {
      const ends = [ticks.indexOf(lastTick), ticks.indexOf(target)];
      for (const tick of ticks.slice(Math.min(...ends), Math.max(...ends) + 1)) tick.checked = target.checked;
    }
    lastTick = target;
  }
  showSelection();
  // After a decision, or a look at a message, carry on from the same place in the list.
  const row = target.closest(".row");
  if (row && target.closest("button, .summary")) sessionStorage.place = rows.indexOf(row);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("textarea, select, input:not([type=checkbox])")) {
    if (key === "Escape") target.blur();
    return;
  }
  const row = rows[cursor], named = `key="${CSS.escape(key)}"]`;
  let control = one(`[data-${named}:not(:disabled)`) ?? (row && one(`[data-row-${named}`, row));
  if (key === "j" || key === "k") point(cursor + (key === "j" ? 1 : -1));
  else if (row && key === "x") control = one("[name=pick]", row);
  else if (row && (key === "o" || (key === "Enter" && !target.matches("a, button")))) control = one(".summary", row);
  // A key that is held down must not decide one message after another.
  if (!control || event.repeat) return;
  event.preventDefault();
  if (control.type === "search") control.focus();
  else control.click();
});

// A second press would act on a list that is no longer the one on the screen.
let sent = false;
document.addEventListener("submit", (event) => {
  if (sent) event.preventDefault();
  sent = event.target.method === "post";
});

addEventListener("pageshow", () => {
  sent = false;
  showSelection();
  one("#back")?.removeAttribute("hidden");
  if (rows.length && sessionStorage.place) {
    point(Number(sessionStorage.place));
    delete sessionStorage.place;
  }
});

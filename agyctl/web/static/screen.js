// Shows the screen that the address names, keeps it current, and loads its parts as they come into view.

import { Refused, get } from "./server.js";

const screen = document.getElementById("screen");
const PAUSE = 500; // Milliseconds between two refreshes of a busy board.
const RETRY = 2000;
let latest = 0;
let watching = new AbortController();

/** Returns the board's key and the task's id that the address names. Either may be empty. */
export function place() {
  const [, board = "", task = "", query = ""] = location.hash.match(/^#\/(\w*)(?:\/(\w[\w.-]*))?(\?.*)?$/) ?? [];
  return { board, task, query };
}

export function boardKey() {
  return screen.querySelector("[data-board]")?.dataset.board;
}

/** Fetches the screen again. Unless `afresh`, what is open, typed or in focus stays so. */
export async function refresh({ afresh = false } = {}) {
  const mine = ++latest;
  const { board, task, query } = place();
  if (afresh) screen.dataset.isStale = "";
  const html = await get(`/boards/${board}${task && `/${task}`}${query}`).catch(explanationOf);
  if (mine !== latest) return;
  if ("isStale" in screen.dataset) screen.replaceChildren(parsed(html));
  else merge(screen, parsed(html));
  delete screen.dataset.isStale;
  document.title = `${screen.querySelector("[data-title]:not(button)")?.dataset.title ?? "Error"} · agyd`;
  loadWhenSeen(screen);
}

/** Refreshes the screen whenever its board changes, for as long as the page is open and visible. */
export async function keepCurrent(beforeEach) {
  for (;;) {
    watching = new AbortController();
    const seen = screen.querySelector("[data-stamp]")?.dataset.stamp;
    try {
      // A browser has only six connections for all its tabs, so a hidden one gives up its own.
      if (document.hidden) await new Promise((done) => watching.signal.addEventListener("abort", done));
      else if (seen) await get(`/watch?board=${boardKey()}&seen=${seen}`, { signal: watching.signal }).catch(explanationOf);
      else await sleep(RETRY);
      beforeEach();
      await refresh();
      await sleep(PAUSE);
    } catch (error) {
      if (error.name !== "AbortError") await sleep(RETRY);
    }
  }
}

/** Makes `keepCurrent` begin again, since the page now shows another board or has been hidden or shown. */
export function watchAgain() {
  watching.abort();
}

/** Fills an element with the HTML at a path. */
export async function load(element, path) {
  element.replaceChildren(parsed(await get(path).catch(explanationOf)));
  loadWhenSeen(element);
}

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((each) => each.isIntersecting)) {
      observer.unobserve(target);
      target.dataset.isAskedFor = "";
      load(target, target.dataset.src).catch(() => delete target.dataset.isAskedFor);
    }
  },
  { rootMargin: "600px" },
);

function loadWhenSeen(within) {
  for (const each of within.querySelectorAll("[data-src]:not([data-is-asked-for])")) observer.observe(each);
}

function explanationOf(error) {
  if (!(error instanceof Refused)) throw error;
  return error.status === 401 ? document.getElementById("signed-out").innerHTML : error.html;
}

function parsed(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

/** Gives an element the children of another, and keeps each node that is still the same thing. */
function merge(old, fresh) {
  const byId = new Map([...old.children].filter((each) => each.id).map((each) => [each.id, each]));
  const wanted = new Set([...fresh.children].map((each) => each.id));
  for (const [id, gone] of byId) if (!wanted.has(id)) gone.remove();
  const unnamed = [...old.childNodes].filter((each) => !each.id);
  const nodes = [...fresh.childNodes].map((node) => {
    const known = node.id ? byId.get(node.id) : unnamed.shift();
    return known && isSameThing(known, node) ? updated(known, node) : node;
  });
  const kept = new Set(nodes);
  for (const each of [...old.childNodes]) if (!kept.has(each)) each.remove();
  // Moving an element takes the focus from it, so the one that has it stays, and the others move round it.
  let next = old.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

/** A button that now does something else is another button, so that it does not inherit the focus. */
function isSameThing(old, fresh) {
  return old.nodeName === fresh.nodeName && ["src", "verb"].every((key) => old.dataset?.[key] === fresh.dataset?.[key]);
}

function updated(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.dataset.src) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    merge(old, fresh);
  }
  return old;
}

function sleep(milliseconds) {
  return new Promise((done) => setTimeout(done, milliseconds));
}

// Handles clicks, keys and typing. An element's `data-do` names its action, and `data-press` the key that clicks it.

import { boardKey, keepCurrent, load, place, refresh, watchAgain } from "./screen.js";
import { Refused, hasUnsavedDrafts, noteDraft, post, saveDrafts, saveDraftsOnLeaving, signIn } from "./server.js";

const byId = (id) => document.getElementById(id);
const TYPING_PAUSE = 400; // Milliseconds.
let typing, fading, shownPlace;

const actions = {
  async act(button) {
    // These are read first, since the task may change while the question is open.
    const [path, fields] = [pathFor(button, button.dataset.verb), { seen: taskOf(button)?.seen }];
    if (button.dataset.ask && !(await isConfirmed(button))) return;
    button.disabled = true;
    try {
      await saveDrafts();
      say(await post(path, fields));
    } finally {
      button.disabled = false;
    }
    await refresh({ afresh: true });
  },

  async markFile(button) {
    const file = button.closest(".file");
    const isRead = button.ariaPressed !== "true";
    await post(pathFor(file, "mark"), { seen: taskOf(file).seen, file: file.dataset.file, is_read: isRead });
    file.open = !isRead;
    focusOn(file.querySelector("summary"));
    await refresh();
  },

  async markTask(button) {
    await post(pathFor(byId("task"), "mark"), { seen: byId("task").dataset.seen });
    location.hash = button.dataset.onward;
  },

  comment(element) {
    const line = element.closest(".line");
    for (const box of document.querySelectorAll(".comment textarea")) if (!box.value.trim()) box.parentElement.remove();
    if (!line.nextElementSibling?.matches(".comment")) line.after(byId("new-comment").content.cloneNode(true));
    line.nextElementSibling.querySelector("textarea").focus();
  },

  keepComment(element) {
    const comment = element.closest(".comment");
    comment.previousElementSibling.focus();
    if (!comment.querySelector("textarea").value.trim()) comment.remove();
  },

  async deleteComment(button) {
    const key = button.dataset.key ?? button.closest(".comment").previousElementSibling.dataset.key;
    noteDraft(pathFor(button, "draft"), { key, text: "" });
    const comment = document.querySelector(`.line[data-key="${key}"] + .comment`);
    if (comment?.contains(button)) comment.previousElementSibling.focus();
    comment?.remove();
    await saveDrafts();
    await refresh();
  },

  async unfold(button) {
    const part = button.parentElement;
    await load(part, button.dataset.from);
    part.querySelector(".line")?.focus({ preventScroll: true });
  },

  async showSheet(button) {
    await load(byId("sheet-body"), button.dataset.from);
    byId("sheet-title").textContent = button.dataset.title;
    byId("sheet").showModal();
    byId("sheet-body").focus();
    byId("sheet-body").scrollTop = byId("sheet").querySelector(".log") ? byId("sheet-body").scrollHeight : 0;
  },

  write: () => document.querySelector(".message").focus(),
  showKeys: () => byId("keys").showModal(),
  close: (button) => button.closest("dialog").close(button.value),
};

const keys = {
  j: () => step("[data-stop]", 1),
  k: () => step("[data-stop]", -1),
  "]": () => step(".file > summary", 1),
  "[": () => step(".file > summary", -1),
  x: () => document.activeElement.closest(".file")?.querySelector(".mark").click(),
};

function taskOf(element) {
  return element.closest("[data-task]")?.dataset;
}

function pathFor(element, verb) {
  return ["/boards", boardKey(), taskOf(element)?.task, verb].filter(Boolean).join("/");
}

function isConfirmed(button) {
  const dialog = byId("confirm");
  byId("question").textContent = button.dataset.ask;
  byId("yes").textContent = button.textContent;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((done) => dialog.addEventListener("close", () => done(dialog.returnValue === "yes"), { once: true }));
}

function say(html, { isError = false } = {}) {
  Object.assign(byId("toast"), { innerHTML: html, className: isError ? "error" : "" });
  clearTimeout(fading);
  fading = setTimeout(() => byId("toast").replaceChildren(), 3000 + 50 * html.length);
}

function complain(error) {
  if (error instanceof Refused) say(error.html, { isError: true });
  else if (byId("offline").hidden) reportError(error);
}

async function run(action, element) {
  try {
    await actions[action](element);
  } catch (error) {
    complain(error);
  }
}

function focusOn(element) {
  element?.focus({ preventScroll: true });
  element?.scrollIntoView({ block: "nearest" });
}

/** Moves the focus to the next or previous visible element that matches. */
function step(selector, direction) {
  const all = [...document.querySelectorAll(selector)];
  const from = document.activeElement;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isBeyond = (each) => from.compareDocumentPosition(each) & side && each.offsetParent;
  focusOn(direction > 0 ? all.find(isBeyond) : all.findLast(isBeyond));
}

function draftIn(box) {
  const line = box.closest(".comment")?.previousElementSibling;
  if (!line) return { text: box.value };
  const numbers = line.querySelector(".numbers").dataset;
  return {
    text: box.value,
    key: line.dataset.key,
    path: line.closest(".file").dataset.path,
    line: Number(numbers.new || numbers.old),
    is_removed: !numbers.new,
    quoted: line.querySelector("code").textContent.slice(0, 300).toWellFormed(),
  };
}

function onKeyInBox(event, box) {
  const isSubmit = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (!isSubmit && event.key !== "Escape") return;
  event.preventDefault();
  if (box.closest(".comment")) run("keepComment", box);
  else if (isSubmit) box.parentElement.querySelector('[data-verb="send"]')?.click();
  else box.blur();
}

async function navigate() {
  await signIn();
  await saveDrafts().catch(complain);
  const { board, task } = place();
  const isElsewhere = shownPlace !== `${board}/${task}`;
  shownPlace = `${board}/${task}`;
  await refresh({ afresh: isElsewhere });
  if (isElsewhere) scrollTo(0, 0);
  watchAgain();
}

addEventListener("click", (event) => {
  const isTapOnLine = matchMedia("(pointer: coarse)").matches && event.target.closest(".line");
  const element = event.target.closest("[data-do]");
  if (event.target.matches("dialog")) event.target.close();
  else if (element || isTapOnLine) {
    event.preventDefault();
    run(element?.dataset.do ?? "comment", element ?? event.target);
  }
});

addEventListener("keydown", (event) => {
  if (event.target.matches("textarea")) return onKeyInBox(event, event.target);
  if (event.metaKey || event.ctrlKey !== event.altKey || document.querySelector("dialog[open]")) return;
  const pressed = [...document.querySelectorAll("[data-press]")].find((each) => each.dataset.press === event.key);
  if (event.key === "Enter" && event.target.matches(".line")) run("comment", event.target);
  else if (keys[event.key]) keys[event.key]();
  else if (pressed && !event.repeat) pressed.click();
  else return;
  event.preventDefault();
});

addEventListener("input", ({ target }) => {
  noteDraft(pathFor(target, "draft"), draftIn(target));
  clearTimeout(typing);
  typing = setTimeout(() => saveDrafts().then(() => refresh()).catch(complain), TYPING_PAUSE);
});

addEventListener("beforeunload", (event) => {
  if (hasUnsavedDrafts() && !byId("offline").hidden) event.preventDefault();
});
addEventListener("pagehide", saveDraftsOnLeaving);
addEventListener("hashchange", () => navigate().catch(complain));
document.addEventListener("visibilitychange", watchAgain);

await navigate().catch(complain);
keepCurrent(() => saveDrafts().catch(complain));

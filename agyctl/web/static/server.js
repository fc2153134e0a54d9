// Talks to `agyctl web`. The credential is in localStorage, which, unlike a cookie, no other port is given.

export class Refused extends Error {
  constructor(status, html) {
    super(`The server answered ${status}.`);
    Object.assign(this, { status, html });
  }
}

/** Exchanges the address's token, if it has one. A used token leaves an earlier credential in place. */
export async function signIn() {
  const token = location.hash.match(/^#token=([\w-]+)/)?.[1];
  if (!token) return;
  history.replaceState(null, "", "#/");
  const answer = await fetch("/sign-in", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  if (answer.ok) localStorage.credential = await answer.text();
}

/** Returns the HTML at a path, or throws `Refused`. */
export async function get(path, options = {}) {
  const notice = document.getElementById("offline");
  const headers = { Authorization: `Bearer ${localStorage.credential}` };
  const answer = await fetch(path, { ...options, headers }).catch((error) => {
    if (error.name !== "AbortError") notice.hidden = false;
    throw error;
  });
  notice.hidden = true;
  const html = await answer.text();
  if (!answer.ok) throw new Refused(answer.status, html);
  return html;
}

export function post(path, fields, options = {}) {
  return get(path, { ...options, method: "POST", body: JSON.stringify(fields) });
}

const unsaved = new Map();
let saving = Promise.resolve();

/** Notes a draft for `saveDrafts`, in place of any earlier text of it. */
export function noteDraft(path, fields) {
  unsaved.set(`${path} ${fields.key ?? ""}`, { path, fields });
}

/** Saves the drafts in order. One that cannot be saved is kept for the next call. */
export function saveDrafts() {
  saving = saving.catch(() => {}).then(async () => {
    for (const [name, draft] of [...unsaved]) {
      await post(draft.path, draft.fields);
      if (unsaved.get(name) === draft) unsaved.delete(name);
    }
  });
  return saving;
}

/** Sends the unsaved drafts in requests that outlive the page. */
export function saveDraftsOnLeaving() {
  for (const { path, fields } of unsaved.values()) post(path, fields, { keepalive: true }).catch(() => {});
}

export function hasUnsavedDrafts() {
  return unsaved.size > 0;
}

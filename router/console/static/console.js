// Keeps a page live: fetches it again, and takes over each [data-live] section. Sends forms to the JSON API.
"use strict";

const TIMEOUT = 15000;
const CLAIM_FIELDS = ["thread", "holder_run", "harness", "at"];
const UNSEEN = /[\p{Cc}\p{Cf}]/gu; // control, bidi and zero-width characters
let signedOut = false;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const never = () => new Promise(() => {});

// The answer's text. After a sign-out it never settles, so no caller can draw an answer that came late.
async function ask(url, options = { signal: AbortSignal.timeout(TIMEOUT) }) {
  if (signedOut) return never();
  let answer, text;
  try {
    answer = await fetch(url, options);
    text = await answer.text();
  } catch {
    answer = null;
  }
  if (answer?.status === 401 && !signedOut) clearPage();
  if (signedOut) return never();
  if (!answer) throw new Error("the router does not answer");
  if (!answer.ok) throw new Error(reasonIn(text) ?? `the router answered ${answer.status}`);
  return text;
}

function reasonIn(text) {
  try {
    return JSON.parse(text).message;
  } catch {
    return null;
  }
}

function clearPage() {
  signedOut = true;
  document.body.replaceChildren(document.getElementById("signed-out").content);
  document.title = "Signed out · router";
  history.replaceState(null, "", "/");
}

async function signOut() {
  clearPage();
  const options = { method: "POST", keepalive: true, signal: AbortSignal.timeout(TIMEOUT) };
  const answer = await fetch("/api/signout", options).catch(() => null);
  document.getElementById("still-valid").hidden = [204, 401].includes(answer?.status);
}

// Makes `old` look like `fresh` with few changes, so that focus, selection and scrolling stay.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "aria-busy") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((each) => each.nodeName === child.nodeName && each.id === child.id);
    if (index < 0) return child;
    morph(spare[index], child);
    return spare.splice(index, 1)[0];
  });
  spare.forEach((child) => child.remove());
  children.forEach((child, index) => old.childNodes[index] === child || old.insertBefore(child, old.childNodes[index]));
}

function markStale(section, reason) {
  section.classList.add("stale");
  const label = section.querySelector(".fault");
  label.textContent = section.hasAttribute("data-fault") ? `Cannot be shown: ${reason}` : `Stale: ${reason}`;
  label.hidden = false;
}

let newestPage = 0;
async function refreshPage() {
  const mine = ++newestPage;
  let page, failure;
  try {
    page = new DOMParser().parseFromString(await ask(location.href), "text/html");
  } catch (error) {
    failure = error.message;
  }
  if (mine !== newestPage) return;
  for (const section of all("[data-live]")) {
    const fresh = page?.getElementById(section.id);
    const reason = fresh ? fresh.dataset.fault : (failure ?? "the router no longer shows this");
    if (reason === undefined) morph(section, fresh);
    else markStale(section, reason);
  }
}

// A claim that may no longer hold is worse than none, so a failure drops the rows.
async function refreshClaims() {
  const section = document.getElementById("claims");
  const [table, fault, empty] = ["table", ".fault", ".empty"].map((selector) => section.querySelector(selector));
  const rows = document.createElement("tbody");
  try {
    const claims = JSON.parse(await ask("/api/claims"));
    if (!Array.isArray(claims)) throw new Error("the answer is not a list");
    claims.forEach((claim) => drawClaim(rows.insertRow(), claim));
    fault.textContent = "";
  } catch (error) {
    rows.replaceChildren();
    fault.textContent = `Cannot be shown: ${error.message}`;
  }
  fault.hidden = !fault.textContent;
  table.hidden = !rows.rows.length;
  empty.hidden = !(table.hidden && fault.hidden);
  morph(table.tBodies[0], rows);
}

function drawClaim(row, claim) {
  for (const field of CLAIM_FIELDS) {
    row.insertCell().textContent = typeof claim[field] === "string" ? claim[field].replace(UNSEEN, "") : "";
  }
}

async function submit(form) {
  if (form.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const toast = document.getElementById("toast");
  const fields = Object.fromEntries(new FormData(form));
  form.ariaBusy = "true";
  toast.textContent = "";
  try {
    const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) };
    const answer = JSON.parse(await ask(form.getAttribute("action"), options));
    // What was typed while the message was on its way stays.
    for (const box of all("textarea", form)) box.value = box.value.replace(fields[box.name], "");
    if (form.dataset.open) return location.assign(form.dataset.open + answer.id);
  } catch (error) {
    toast.textContent = error.message;
  } finally {
    form.ariaBusy = null;
  }
  await refreshPage();
}

async function repeat(refresh) {
  if (signedOut) return;
  if (!document.hidden) await refresh();
  setTimeout(repeat, Number(document.body.dataset.every), refresh);
}

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  if (event.target.id === "sign-out") signOut();
  else submit(event.target);
});

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, textarea, select");
  if (event.target.matches("textarea") && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.form.requestSubmit();
  } else if (event.key === "Escape") {
    event.target.blur();
    document.getElementById("toast")?.replaceChildren();
  } else if (!typing && event.key === "/" && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.querySelector("input[type=search], textarea")?.focus();
  }
});

// Going back must not bring a page out of the browser's memory after a sign-out.
addEventListener("pageshow", (event) => event.persisted && location.reload());

setTimeout(repeat, Number(document.body.dataset.every), refreshPage);
if (document.getElementById("claims")) repeat(refreshClaims);

// Requests to the node. Paths are relative, so that a proxy can serve the console below a prefix.

import { sentence } from "./dom.js";

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {{method?: string, body?: unknown, signal?: AbortSignal}} options */
export async function request(path, { method, body, signal } = {}) {
  const sent = body === undefined ? {} : { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { method, signal, ...sent });
  // A reload would lose unsaved work, so the login is asked for over the page.
  if (response.status === 401) document.querySelector("dialog")?.showModal();
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response;
}

/** @param {string} camera @param {string} rest */
export function cameraPath(camera, rest) {
  return `cameras/${encodeURIComponent(camera)}/${rest}`;
}

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof Refusal)) return "The node does not answer.";
  // A problem with a setting begins with its key.
  return error.status === 422 ? error.message : `${sentence(error.message)}.`;
}

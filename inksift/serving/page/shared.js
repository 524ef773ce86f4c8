// Whatever comes from a document or a model goes in as text, never as HTML.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const NO_REPLY = "inksift does not answer. Is it still running?";

/** The JSON reply to a GET, or to a POST of `body`. What it throws has a message for people. */
export async function call(route, body) {
  const isForm = body instanceof FormData;
  const post = { method: "POST", body: isForm ? body : JSON.stringify(body), headers: isForm ? {} : { "Content-Type": "application/json" } };
  const response = await fetch(route, body === undefined ? {} : post).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!response?.ok || !reply) throw Object.assign(new Error(reply?.error ?? NO_REPLY), reply, { status: response?.status });
  return reply;
}

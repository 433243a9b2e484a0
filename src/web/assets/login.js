import { explain, request } from "./api.js";
import { byId, say } from "./dom.js";

const token = /** @type {HTMLInputElement} */ (byId("token"));
/** Within the console, the form is in a dialog. */
const dialog = token.closest("dialog");

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await request("login", { method: "POST", body: { token: token.value } });
    await request("console").catch(() => Promise.reject(new DOMException()));
    token.value = "";
    say(byId("problem"), "");
    if (dialog) dialog.close();
    else location.reload();
  } catch (error) {
    say(byId("problem"), error instanceof DOMException ? "The login needs cookies; allow them here." : explain(error));
    token.select();
  }
});

// A link from another site arrives without the cookie, which a request from this page does carry.
if (!dialog && document.referrer && new URL(document.referrer).origin !== location.origin) {
  request("console").then(
    () => location.replace(`${location.pathname}?linked${location.hash}`),
    () => token.focus(),
  );
}

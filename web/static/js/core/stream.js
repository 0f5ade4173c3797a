// Follows the service's update stream, and opens it again whenever it breaks.
import { apiUrl } from "./api.js";

const RETRY_MS = 1500;
// The service speaks at least every five seconds, so a longer silence is a dead connection.
const SILENCE_MS = 7000;

/**
 * Calls `onSignal` at every update and at every break: reading the API then tells which it was. Calls `onGap` when the
 * stream opens again, as another service may have taken the address meanwhile.
 */
export function followStream(onSignal, onGap) {
  let stream, timer;

  function close() {
    clearTimeout(timer);
    stream?.close();
  }

  function broken() {
    close();
    timer = setTimeout(open, RETRY_MS);
    onSignal();
  }

  function expectUpdate() {
    clearTimeout(timer);
    timer = setTimeout(broken, SILENCE_MS);
  }

  function open() {
    close();
    // A browser allows six connections to a host, and tabs in the background would use them up.
    if (document.hidden) return;
    const again = stream !== undefined;
    stream = new EventSource(apiUrl("stream"));
    if (again) stream.addEventListener("open", onGap);
    stream.addEventListener("error", broken);
    stream.addEventListener("update", () => {
      expectUpdate();
      onSignal();
    });
    expectUpdate();
  }

  document.addEventListener("visibilitychange", open);
  open();
}

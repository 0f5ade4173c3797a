// The URL holds the state of every view.

// Found from this file's own address, which is right under any path prefix.
const ROOT = new URL("../../../", import.meta.url);

export const parameter = (name) => new URLSearchParams(location.search).get(name);

function withParameters(url, values) {
  for (const [name, value] of Object.entries(values)) {
    if (value == null || value === "") url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url.href;
}

export const serviceUrl = (path, values = {}) => withParameters(new URL(path, ROOT), values);

let inherited = {};

/** For a page whose source is not in its URL: its links lead to the same source. */
export function inheritSource(source) {
  inherited = { source };
}

export const scopeParameters = () => ({ source: parameter("source"), window: parameter("window"), ...inherited });

/** Another page, with this one's source and window. */
export const pageUrl = (path, values = {}) => serviceUrl(path, { ...scopeParameters(), ...values });

export const traceUrl = (id) => pageUrl(`traces/${encodeURIComponent(id)}`);

/** This page with some parameters changed; null removes one. */
export const viewUrl = (values) =>
  withParameters(new URL(location.pathname + location.search, location.origin), values);

function visit(url, replace) {
  if (url === location.href) return;
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("addresschange"));
}

export const navigate = (values, { replace = false } = {}) => visit(viewUrl(values), replace);

export const onAddressChange = (listener) => addEventListener("addresschange", listener);

addEventListener("popstate", () => dispatchEvent(new Event("addresschange")));

// A link marked data-view changes the view without loading the page again.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  visit(new URL(link.getAttribute("href"), location.href).href, false);
});

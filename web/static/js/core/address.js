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

// On a request's page, `from` and `to` are its zoom, so the date range passes through it under other names.
const rangeNames = (url) => (url.startsWith(`${ROOT.href}traces/`) ? ["since", "until"] : ["from", "to"]);

export function scopeParameters() {
  const [from, to] = rangeNames(location.href).map(parameter);
  return {
    source: parameter("source"),
    window: parameter("window"),
    from,
    to,
    version: parameter("version"),
    ...inherited,
  };
}

/** A window takes the place of a date range. */
const oneTime = (values) => (values.window ? { from: null, to: null, ...values } : values);

/** Another page, with this one's source, time and version. */
export function pageUrl(path, values = {}) {
  const { from, to, ...scope } = scopeParameters();
  const [start, end] = rangeNames(serviceUrl(path));
  return serviceUrl(path, { ...scope, [start]: from, [end]: to, ...oneTime(values) });
}

export const traceUrl = (id) => pageUrl(`traces/${encodeURIComponent(id)}`);

/** This page with some parameters changed; null removes one. */
export const viewUrl = (values) =>
  withParameters(new URL(location.pathname + location.search, location.origin), oneTime(values));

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

/** Keeps a text field and a parameter alike, except while someone types. */
export function bindField(field, name) {
  const fill = () => (field.value = parameter(name) ?? "");
  fill();
  onAddressChange(() => document.activeElement !== field && fill());
  field.addEventListener("input", () => navigate({ [name]: field.value }, { replace: true }));
}

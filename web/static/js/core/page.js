// The loop behind every page: read the API, draw, and do it again when the service or the URL changes.
import { drawMasthead, wireMasthead } from "../views/masthead.js";
import { onAddressChange } from "./address.js";
import { ApiError, apiUrl, read } from "./api.js";
import { readSources, resolveScope } from "./scope.js";
import { followStream } from "./stream.js";
import "./clipboard.js";
import "./tooltip.js";

const MIN_INTERVAL_MS = 400;

/**
 * `reads(scope)` names the API addresses that the view needs, and `draw(answers, scope)` gets their answers under the
 * same names, with `status`. `settled(scope)` says that the answers cannot change, so each is read once.
 * `showsSource(scope)` says whether the view is of the source that the top bar would name.
 */
export function startPage({ reads, draw, settled = (scope) => scope.recording !== null, showsSource = () => true }) {
  const state = { scope: null, status: null, paused: false, failure: null, showsSource };
  let answers = new Map();
  let running = false;
  let moved = true;
  let stale = true;
  let nextRead = 0;
  let timer = null;

  async function load(refresh) {
    if (refresh || !state.scope) state.sources = await readSources();
    const address = location.search;
    const scope = resolveScope(state.sources);
    state.scope = scope;
    // A stored trace can outlive its source, and its page should not fail for that.
    const status = apiUrl("status", scope.shown.length ? scope.query : {});
    const wanted = Object.entries({ status, ...reads(scope) }).filter(([, url]) => url);
    const frozen = state.paused || settled(scope);
    const reusable = (name, url) => answers.has(url) && (!refresh || (frozen && name !== "status"));
    const bodies = await Promise.all(wanted.map(([name, url]) => (reusable(name, url) ? answers.get(url) : read(url))));
    answers = new Map(wanted.map(([, url], index) => [url, bodies[index]]));
    const named = Object.fromEntries(wanted.map(([name], index) => [name, bodies[index]]));
    state.status = named.status;
    // If the URL moved on meanwhile, these answers are for a view that is gone.
    if (address !== location.search) return;
    const started = performance.now();
    draw(named, scope);
    // A view that is slow to draw is refreshed less often, so that the page stays responsive.
    nextRead = Math.max(nextRead, performance.now() + 2 * (performance.now() - started));
  }

  async function run() {
    if (running || !(moved || stale)) return;
    clearTimeout(timer);
    const wait = nextRead - performance.now();
    if (!moved && wait > 0) {
      timer = setTimeout(run, wait);
      return;
    }
    // A click redraws at once from the answers at hand.
    const refresh = !moved || state.failure !== null;
    if (refresh || !state.scope) [stale, nextRead] = [false, performance.now() + MIN_INTERVAL_MS];
    [running, moved] = [true, false];
    try {
      await load(refresh);
      state.failure = null;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      state.failure = error;
    } finally {
      drawMasthead(state);
      running = false;
      run();
    }
  }

  function redraw() {
    moved = true;
    run();
  }

  function refresh() {
    stale = true;
    run();
  }

  wireMasthead(() => {
    state.paused = !state.paused;
    drawMasthead(state);
    refresh();
  });
  onAddressChange(redraw);
  followStream(refresh);
  run();
  return { redraw };
}

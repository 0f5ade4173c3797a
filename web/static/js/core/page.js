// The loop behind every page: read the API, draw, and do it again when the service or the URL changes.
import { drawMasthead, wireMasthead } from "../views/masthead.js";
import { onAddressChange } from "./address.js";
import { ApiError, apiUrl, read } from "./api.js";
import { readSources, resolveScope } from "./scope.js";
import { followStream } from "./stream.js";
import "./clipboard.js";
import "./tooltip.js";

const MIN_INTERVAL_MS = 400;
// A service that is frozen keeps its connections open, so only the lack of answers shows it.
const OVERDUE_MS = 10_000;

/** The same read, of the time up to the end of the second `now`. */
function asOf(address, now) {
  const url = new URL(address);
  if (!url.searchParams.has("to")) url.searchParams.set("to", now + 1);
  return url.href;
}

/**
 * `reads(scope)` names the API addresses that the view needs, and `draw(answers, scope)` gets their answers under the
 * same names, with `status`. `settled(scope)` says that the answers cannot change, so each is read once.
 * `showsSource(scope)` says whether the view is of the source that the top bar would name.
 */
export function startPage({ reads, draw, settled = (scope) => scope.recording !== null, showsSource = () => true }) {
  const state = { scope: null, status: null, paused: false, overdue: false, failure: null, showsSource };
  let known = null;
  let answers = new Map();
  let doubted = false;
  let running = false;
  let moved = true;
  let stale = true;
  let nextRead = 0;
  let timer = null;
  let watchdog = null;

  async function load(refresh) {
    const held = state.paused && known !== null;
    const sources = known && (held || !refresh) ? known : await readSources();
    if (doubted && !held) [answers, doubted] = [new Map(), false];
    const address = location.search;
    const scope = resolveScope(sources);
    state.scope = scope;
    // A stored trace can outlive its source, and its page should not fail for that.
    const status = apiUrl("status", scope.shown.length ? scope.query : {});
    const wanted = Object.entries({ status, ...reads(scope) }).filter(([, url]) => url);
    const reusable = (name, url) => answers.has(url) && (held || !refresh || (settled(scope) && name !== "status"));
    // What is opened during a pause is of the same time as the rest.
    const fetched = (url) => read(held && !scope.recording ? asOf(url, scope.now) : url);
    const bodies = await Promise.all(
      wanted.map(([name, url]) => (reusable(name, url) ? answers.get(url) : fetched(url))),
    );
    // Pause was pressed while these were on their way.
    if (state.paused && !held && known) return;
    known = sources;
    answers = new Map([...(held ? answers : []), ...wanted.map(([, url], index) => [url, bodies[index]])]);
    const named = Object.fromEntries(wanted.map(([name], index) => [name, bodies[index]]));
    state.status = named.status;
    // If the URL moved on meanwhile, these answers are for a view that is gone.
    if (address !== location.search) return;
    const started = performance.now();
    draw(named, scope);
    // A view that is slow to draw is refreshed less often, so that the page stays responsive.
    nextRead = Math.max(nextRead, performance.now() + 2 * (performance.now() - started));
  }

  function expectAnswer() {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => {
      // Neither a paused page nor a hidden one asks.
      state.overdue = !state.paused && !document.hidden;
      drawMasthead(state);
    }, OVERDUE_MS);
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
    const refresh = !moved || state.failure !== null || !known;
    if (refresh) [stale, nextRead] = [false, performance.now() + MIN_INTERVAL_MS];
    [running, moved] = [true, false];
    try {
      await load(refresh);
      state.failure = null;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      state.failure = error;
      doubted = true;
    } finally {
      if (refresh) {
        state.overdue = false;
        expectAnswer();
      }
      // A recording has no button that would end the pause.
      if (state.scope?.recording && showsSource(state.scope)) state.paused = false;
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
    stale ||= !state.paused || state.failure !== null;
    run();
  }

  wireMasthead(() => {
    state.paused = !state.paused;
    expectAnswer();
    drawMasthead(state);
    if (state.paused) redraw();
    else refresh();
  });
  onAddressChange(redraw);
  document.addEventListener("visibilitychange", expectAnswer);
  // After a restart, a recording of the same name may be another.
  followStream(refresh, () => (doubted = true));
  expectAnswer();
  run();
  return { redraw };
}

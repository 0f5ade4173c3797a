// When a stream's responses were sent, and where it stood still.

// A stall is so many times the mean of the other gaps, and longer than a scheduler's jitter.
const STALL = { times: 5, least_ns: 10e6 };

/** Without the tap, only the first is known. */
export function responsesOf(span) {
  const offsets = span.response_ns.length ? span.response_ns : [span.first_response_ns].filter((ns) => ns != null);
  return offsets.map((ns) => span.start_ns + ns).sort((a, b) => a - b);
}

/** The longest first. */
export function stallsOf(span) {
  const times = responsesOf(span);
  const gaps = times.slice(1).map((at, index) => ({ start_ns: times[index], duration_ns: at - times[index] }));
  if (gaps.length < 3) return [];
  const others = (gap) => (times.at(-1) - times[0] - gap.duration_ns) / (gaps.length - 1);
  return gaps
    .filter((gap) => gap.duration_ns >= Math.max(STALL.least_ns, STALL.times * others(gap)))
    .sort((a, b) => b.duration_ns - a.duration_ns);
}

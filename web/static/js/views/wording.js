// The API's names in plain words. A name that is missing here is shown as it is.
import * as format from "../core/format.js";

const words = (table) => (name) =>
  Object.hasOwn(table, name) ? table[name] : (name?.replaceAll("_", " ") ?? format.UNKNOWN);

export const cause = words({
  forced_cpu_input: "Forced CPU input",
  preferred_memory: "CPU output requested",
  model_code: "Download in model code",
  cpu_step: "CPU step in between",
  cpu_operation: "CPU operation in a GPU model",
  cpu_output: "Output left on the CPU",
  pool_fallback: "CUDA memory pool full",
});

const rule = words({
  host_round_trip: "Host round trip",
  possible_round_trip: "Possible round trip",
  lost_write: "Result never reaches the client",
  pool_fallback: "CUDA memory pool full",
  gpu_tensor_as_numpy: "as_numpy() on a GPU tensor",
  expected_gpu: "Expected on the GPU",
  output_mismatch: "Output differs from the config",
  repeated_upload: "Repeated upload",
  sync_stall: "Stalls on small reads",
  cross_gpu: "Crosses GPUs",
  chatty_calls: "Many small calls",
  failing_requests: "Failing requests",
  stuck_request: "Stuck request",
  slow_tail: "Slow tail",
  batch_delay: "Waits for a batch",
  serial_batch: "Batch served one by one",
  boundary_cost: "Costly model boundary",
  regression: "Regression",
  queueing: "Bottleneck",
  oversubscribed: "More threads than cores",
  scheduler_wait: "Held by a scheduler",
  cold_start: "Slow first request",
  failed_load: "Failed to load",
  unbatched_shapes: "Shapes prevent batching",
  non_finite: "NaN or infinity",
  padding: "Computes on padding",
  memory_growth: "Memory grows",
  crashed: "Dead process",
  slow_python: "Slow model code",
});

export function findingTitle(finding) {
  if (finding.rule === "stuck_request" && finding.cause === "idle") return "Idle stream";
  if (finding.cause === "frontend") return "Tensors sent as text";
  return finding.rule === "host_round_trip" && finding.cause ? cause(finding.cause) : rule(finding.rule);
}

export const POSSIBLE_RULE = "possible_round_trip";

export const isPossible = (finding) => finding.rule === POSSIBLE_RULE;

export const QUESTION = "Does this data come back to the GPU?";

export const certainty = words({
  observed: "The same data was seen to leave the GPU and return, or the step in between used no GPU.",
  traced: "The model's source carries the downloaded value to the upload.",
  possible: "A download came before an upload, and nothing shows or excludes a link. It is not counted.",
});

/** Of a finding or a round trip. */
export const saving = ({ saving_ns: ns, saving_is_upper_bound: isUpperBound }) =>
  isUpperBound ? `up to ${format.duration(ns)}` : format.approximately(format.duration(ns));

/** The API's sentences put names between backticks. Those are the parts at odd positions. */
export const splitNames = (sentence) => sentence.split(/`([^`\n]+)`/);

export const direction = words({ h2d: "Host → GPU", d2h: "GPU → host", d2d: "Within a GPU", p2p: "GPU → GPU" });

const PHASES = {
  queue: "In the queue",
  batch_wait: "Batch filling",
  sequence_wait: "Waiting for a sequence slot",
  rate_limit: "In the rate limiter",
  frontend: "Parsing and encoding",
  inputs: "Triton handling inputs",
  own: "Own code",
  rest_of_batch: "Others in its batch",
  bls: "Waiting for a call",
  copies: "Copies",
  outputs: "Triton handling outputs",
  ensemble: "Waiting for its steps",
  cache: "In the response cache",
  unseen: "Not seen",
  refused: "Being refused",
  shared_call: "In its batch's call",
};

/** Of a span's timeline. */
export const phase = words(PHASES);

/** Of a breakdown, in which the time of callees and steps is their own. */
export const phaseOnPath = words({ ...PHASES, bls: "Call overhead", ensemble: "Between steps" });

export const role = words({ call_input: "BLS input", call_output: "BLS output" });

export const memory = words({
  pinned: "pinned",
  system_shm: "the client's shared memory",
  cuda_shm: "the client's CUDA shared memory",
});

export const copier = words({ model: "model code", stub: "Python stub", server: "tritonserver" });

export const join = words({
  tap: "the tap",
  batch: "its caller's batch: any request of that may have made the call",
  context: "tensorhop's context",
  trace_context: "Triton's trace context",
  inferred: "inferred from the request id",
});

export const returned = words({
  same_size: "came back the same size",
  after_host_work: "came back after work on the host",
});

export const recordingLabel = (source) =>
  `Recording${source.gpu ? ` from ${source.gpu}` : ""}${source.recorded_at ? `, ${format.date(source.recorded_at)}` : ""}`;

export const sourceLabel = (source) =>
  source.kind === "recording" && !/recording/i.test(source.name) ? `${source.name} (recording)` : source.name;

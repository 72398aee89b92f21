// The data that cached_widget.py sends. An input's `node` is negative.

interface CachedScene {
  name: string;
  parts: string[];
  part: number;
  /** The parts are phases of one plan, so they share their memory and code. */
  onePlan: boolean;
  page: number;
  pageCount: number;
  notices: string[];
}

interface Tile {
  node: number;
  heading: Heading;
  operands: string | null;
  facts: string[];
  reads: number[];
  hasBody: boolean;
  sources: Outline["source"][];
  box: Box;
}

interface TracedPicture {
  svg: string;
  width: number;
  height: number;
  opCount: number;
  /** How many rewrites have been made in it. */
  position: number;
  cards: Tile[];
  links: [source: number, target: number][];
}

interface RewriteStep {
  rule: string;
  explanation: string;
  effect: "removed" | "replaced" | "changed" | "fused";
  met: string;
  outcome: string;
  nodes: number[];
  /** What is used in place of the nodes. A folded constant has no card, and so is not here. */
  heirs: number[];
}

interface MemoryRow {
  label: string;
  size: string;
  bars: { node: number; name: string; size: string; phase: string; span: [number, number] }[];
}

interface MemoryChart {
  opCount: number;
  peaks: { bytes: number; text: string }[];
  kept: number[];
  planned: number[];
  buffers: MemoryRow[];
  others: MemoryRow[];
  /** How many rows there would be with none left out. */
  rowCount: number;
  countsSteps: boolean;
}

interface PlanData {
  rewrites: RewriteStep[];
  memory: MemoryChart;
  code: { lines: { text: string; node: number | null; meaning: string }[]; leftOut: number };
  phases: string[];
  isNative: boolean;
}

interface MachinePiece {
  kind: "Region" | "Product" | "Loop" | "NumPy" | "CuPy";
  detail: string;
  /** `node` is null for an op that the graphs do not show, such as one in a loop's body. */
  ops: { name: string; node: number | null }[];
  moreOps: number;
  sources: string[];
  code: string;
  /** For all its runs in one call. */
  seconds: number | null;
  runs: number;
}

interface MachineReport {
  pieces: MachinePiece[];
  language: string;
  seconds: number;
  notices: string[];
}

interface CacheReport {
  hits: number;
  misses: number;
  reasons: string[];
  reasonCount: number;
  entries: {
    id: number;
    shown: boolean;
    arguments: string[];
    /** Why its guards would now refuse a call. */
    stale: string | null;
    ops: number;
    guards: number;
    hits: number;
  }[];
  comparisons: { path: string; size: string; microseconds: number }[];
}

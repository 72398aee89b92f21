// The data that the kernel sends. payload.py, and details.py and walk.py in the library, build it.

type Role = "value" | "gradient";
type Colouring = Role | "cost";
type Measure = "forward" | "backward" | "nbytes";
/** A name and the rest of a title: "h" and " = tanh". */
type Heading = [name: string, rest: string];
/** An array in a few characters, the log10 of its size, and whether it holds NaN or infinity. */
type Reading = [text: string, magnitude: number | null, broken: boolean];
/** Readings by node id. */
type Readings = Record<number, Reading | undefined>;
/** The powers of ten at the two ends of a colour scale. */
type Scale = [low: number, high: number];
type Box = [x: number, y: number, width: number, height: number];

interface Outline {
  heading: Heading;
  shape: number[];
  dtype: string;
  device: string;
  calls: string[];
  source: { label: string; text: string; span: [number, number] | null };
}

interface Card {
  kind: "op" | "leaf" | "call" | "repeat" | "carried" | "cached";
  op: string;
  /** The keys of the loops around it. Like those of calls, they are places in the code. */
  loops: number[];
  /** The node whose numbers it shows. */
  node: number;
  /** All the nodes that it stands for: several for a closed call, none for a repeat. */
  nodes: number[];
  call: number | null;
  frames: number[];
  heading: Heading;
  words: string;
  outline: Outline;
  box: Box;
}

interface Loop {
  key: number;
  /** Two scenes with the same context differ only in this loop's iteration. */
  context: number;
  /** Tells this run of the loop from the others. */
  run: number;
  header: string;
  inferred: boolean;
  length: number;
  /** The first and last iterations that have anything to draw. */
  first: number;
  last: number;
  current: number;
  /** How many iterations are drawn. */
  span: number;
  depth: number;
  /** False for a loop with no state, or with only numbers such as a running total. */
  carriesArray: boolean;
  /** The node that is selected at first. */
  state: number | null;
}

/** The log10 of a norm. */
type Size = number | "zero" | "infinite" | null;

interface Norms {
  of: Role;
  stride: number;
  lines: Size[][];
  names: string[];
  weights: string[];
  unasked: string[];
}

interface Heat {
  units: number;
  ends: string[];
  cells: string;
}

interface Shares {
  weights: { shares: Size[]; running: Size[] }[];
}

interface Truncation {
  errors: Size[];
  norms: string[];
  cosines: string[];
  whole: string;
}

/** A finding, or a difference from another tape. */
interface Remark {
  kind: string;
  label: string;
  name: string;
  paragraphs: string[];
  node: number;
  /** The place among the cards of the one that gets the badge. */
  card: number | null;
  /** Its iteration, if that card is of another. */
  elsewhere: string;
  spread: number[];
}

/** A leaf that can be changed. Its numbers are flattened, with null for NaN or infinity. */
interface Leaf {
  node: number;
  name: string;
  shape: number[];
  recorded: (number | null)[];
  entries: Record<number, number>;
}

interface Costs {
  /** In the order of the cards. */
  readings: (Reading | null)[];
  scale: Scale | null;
  ends: string[];
  total: string;
}

interface Picture {
  remarks: Remark[];
  leaves: Leaf[];
  costs: Record<Measure, Costs> | null;
  loops: Loop[];
  svg: string;
  width: number;
  height: number;
  cards: Card[];
  links: { uses: [input: number, consumer: number][]; forward: string; backward: string }[];
  readings: Record<Role, Readings>;
  scales: Record<Role, Scale | null>;
  tints: [weakest: number, strongest: number];
}

interface Scene {
  picture: Picture | null;
  notices: string[];
  head: number | null;
  nodeCount: number;
  step: number;
  stepCount: number;
  /** Changes when the numbers do, and not when the viewpoint does. */
  revision: number;
  /** The loop that `wb.show` was given. */
  focus: number | null;
  /** The node to select, whenever the count has grown. */
  pointer: [count: number, node: number | null];
  /** Whether it is a copy with some leaves changed. */
  changed: boolean;
  trail: string[];
}

interface Flow {
  target: number;
  name: string;
  contribution: Reading;
  total: Reading;
  /** Its place, from 1, among the contributions to its target, and how many there are. */
  rank: number;
  of: number;
}

interface Step {
  node: number;
  heading: Heading;
  flows: Flow[];
  /** Of all its flows, some of which an excerpt leaves out. */
  count: number;
}

interface WalkData {
  seeds: Readings;
  complete: boolean;
  length: number;
  steps: Record<number, Step>;
  scale: Scale | null;
}

/** A saved page has only the digits that are shown, which take less room. */
type HeatMap = { columns: number; strides: [number, number] } & (
  { float64: string } | { digits: string }
);
type Plane = { columns: number; numbers: string[] } | HeatMap;
type Planes = Partial<Record<Role, Plane>>;

interface Statistics {
  rows: Record<string, string>;
  histogram: number[];
}

interface Custom {
  docstring: string | null;
  source: string | null;
  inputs: [port: string, given: string][];
  outputs: [port: string, name: string][];
  saved: { name: string; shape: number[]; plane: Plane }[];
  savedCount: number;
  released: boolean;
  isLoss: boolean;
}

interface Check {
  passed: boolean;
  weighted: boolean;
  inputs: {
    port: string;
    passed: boolean;
    tried: number;
    size: number;
    shape?: number[];
    entries?: { index: number[]; analytic: string; numeric: string; error: string }[];
    difference?: Plane | null;
  }[];
}

interface Details {
  custom: Custom | null;
  cached: boolean;
  derivativeCount: number;
  outline: Outline;
  released: boolean;
  derivatives: { formula: string; numbers: string | null }[];
  /** Null for an array too large to read unasked. */
  statistics: Partial<Record<Role, Statistics | null>>;
  planes: Planes;
}

/** The part of anywidget's model that the view uses. */
interface Model {
  get(name: string): any;
  set(name: string, value: unknown): void;
  save_changes(): void;
  on(event: string, callback: (...data: any[]) => void): void;
  send(message: object): void;
  widget_manager?: { kernel?: JupyterKernel };
}

interface JupyterKernel {
  status: string;
  statusChanged: Record<"connect" | "disconnect", (slot: () => void) => void>;
}

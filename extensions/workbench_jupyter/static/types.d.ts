// The data that the kernel sends. payload.py, and details.py and walk.py in the library, build it.

type Role = "value" | "gradient";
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

interface Picture {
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
}

interface Flow {
  target: number;
  name: string;
  contribution: Reading;
  total: Reading;
}

interface Step {
  node: number;
  heading: Heading;
  flows: Flow[];
}

interface WalkData {
  seeds: Readings;
  steps: Step[];
  scale: Scale | null;
}

type Plane =
  | { columns: number; numbers: string[] }
  | { columns: number; strides: [number, number]; float64: string };
type Planes = Partial<Record<Role, Plane>>;

interface Statistics {
  rows: Record<string, string>;
  histogram: number[];
}

interface Details {
  outline: Outline;
  released: boolean;
  derivatives: { formula: string; numbers: string | null }[];
  statistics: Partial<Record<Role, Statistics>>;
  planes: Planes;
}

/** The part of anywidget's model that the view uses. */
interface Model {
  get(name: string): any;
  set(name: string, value: unknown): void;
  save_changes(): void;
  on(event: string, callback: (...data: any[]) => void): void;
  send(message: object): void;
}

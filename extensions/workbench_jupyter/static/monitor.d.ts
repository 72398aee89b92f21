// What a monitor's dashboard is sent. The library's monitoring/report.py builds it.

type CurveKind = "value" | "gradient" | "ratio";
/** A step and its number, which is null if it is not finite. */
type MonitorPoint = [step: number, y: number | null];

/** On a log axis, `low`, `high` and the ticks are powers of ten. */
interface MonitorAxis {
  low: number;
  high: number;
  log: boolean;
  ticks: [at: number, label: string][];
}

interface MonitorLine extends Record<CurveKind, MonitorPoint[]> {
  name: string;
  op: string;
  shape: number[];
  source: string;
  colour: number;
}

interface MonitorHistogram {
  y: MonitorAxis;
  rows: number;
  /** Base64 of one byte for each cell, row by row from the top. */
  cells: string;
}

interface MonitorEvent {
  step: number;
  name: string;
  op: string;
  phase: string;
  numbers: string[];
  trouble: string;
}

interface MonitorAlarm {
  message: string;
  step: number;
  source: Outline["source"];
  hasTape: boolean;
  isSampled: boolean;
}

interface MonitorReport {
  steps: number;
  interval: number;
  x: MonitorAxis;
  charts: Record<CurveKind, { title: string; y: MonitorAxis | null }>;
  lines: MonitorLine[];
  chosen: string | null;
  histograms: (MonitorHistogram | null)[];
  events: MonitorEvent[];
  alarm: MonitorAlarm | null;
  notices: string[];
}

interface MonitorModel extends Model {
  widget_manager: {
    kernel?: JupyterKernel;
    get_model(id: string | number): Promise<object>;
    create_view(model: object): Promise<{ el: HTMLElement; remove(): void }>;
  };
}

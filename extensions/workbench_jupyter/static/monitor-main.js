// The entry point that anywidget calls for a monitor.

import { liveWidget } from "./live.js";
import { MonitorView } from "./monitor-view.js";

export default liveWidget(MonitorView);

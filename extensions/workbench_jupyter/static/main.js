// The entry point that anywidget calls.

import { liveWidget } from "./live.js";
import { GraphView } from "./view.js";

export default liveWidget(GraphView);

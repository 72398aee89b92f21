// The entry point that anywidget calls for a cached op or a graph.

import { CachedView } from "./cached-view.js";
import { liveWidget } from "./live.js";

export default liveWidget(CachedView);
